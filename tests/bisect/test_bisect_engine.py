"""`kmatrix bisect --engine`, with no daemon in reach."""

import pytest

from kmatrix.bisect.engine import EngineTest
from kmatrix.bisect.journal import Journal
from kmatrix.contract.cache import code_version
from kmatrix.store import Store
from tests.support import histories, pinned
from tests.support.git import Repo
from tests.support.pinned import BINDINGS, LIBRARY, MENDED, OPS, RENAME, SHIFT, UNPARSABLE, here
from tests.support.workspace import write_files


@pytest.fixture
def bisect(workspace, tmp_path):
    """Searches the repository `lib`, which the test makes."""
    pins = {"p": {"git": str(tmp_path / "lib"), "ref": "main"}}
    workspace.matrix(pins, {"b": pinned.BASE}, engines=pinned.with_engine(workspace))

    def run(good, bad="main", *more, library="tiny"):
        arguments = (library, "--good", good, "--bad", bad, "--engine", "eng", "--json", *more)
        return here(workspace, "bisect", *arguments)

    return run


@pytest.fixture
def history(tmp_path):
    """Return a function that writes `lib` with `changes` by commit number, and returns its SHAs."""
    return lambda changes, count=40: histories.linear(tmp_path / "lib", LIBRARY, changes, count)[1]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (SHIFT, "enum-mismatch"),
        (RENAME, "bad-keyword"),
        ({"tiny/ops.py": OPS.replace("def fuse", "def fused")}, "missing-name"),
        ({"tiny/ops.py": OPS.replace("(a, b)", "(b, a)")}, "shifted-argument"),
        ({"tiny/ops.py": f"from .gone import x\n{OPS}"}, "broken-library"),
        ({"csrc/bind.cpp": BINDINGS.replace('"gemm"', '"mm"')}, "has no `gemm`"),
    ],
)
def test_it_names_the_commit_though_the_engine_fails_throughout(bisect, history, change, said):
    shas = history({23: change})
    ran = bisect(shas[0])
    assert (ran.status, ran.json["first_bad"], ran.json["candidates"]) == (0, shas[23], [shas[23]])
    assert said in ran.json["failures"][0]
    assert ran.json["newest_good"] == shas[22]
    assert [each["commit"] for each in ran.json["tested"][:2]] == [shas[0], shas[40]]
    assert ran.json["steps"] == len(ran.json["tested"]) <= 5
    assert f"first bad commit: {shas[23][:12]} commit 23" in ran.err


def test_a_failure_that_came_and_went_is_not_the_one(bisect, history):
    touches = {n: {"csrc/mode.h": pinned.HEADER + f"// {n}\n"} for n in (10, 20, 25)}
    shas = history({5: RENAME, 30: {"tiny/ops.py": OPS}, 33: SHIFT, **touches})
    ran = bisect(shas[0])
    assert ran.json["first_bad"] == shas[33]
    assert {shas.index(each["commit"]) for each in ran.json["tested"]} & set(range(5, 30))


def test_of_two_failures_the_earlier_is_found_unless_the_other_is_asked_for(bisect, history):
    shas = history({9: RENAME, 31: SHIFT})
    ran = bisect(shas[0])
    assert ran.json["first_bad"] == shas[9]
    assert "from a later commit" in ran.err
    assert bisect(shas[0], "main", "--failure", "tiny.Mode.*").json["first_bad"] == shas[31]
    assert bisect(shas[0], "main", "--failure", "nothing").status == 2


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        (SHIFT, UNPARSABLE),
        (SHIFT, {"tiny/__init__.py": "from .ops import *\n"}),
        (SHIFT, {"csrc/bind.cpp": None}),
        (RENAME, UNPARSABLE),
        (RENAME, {"tiny/__init__.py": None, "tiny/ops.py": None}),
    ],
)
def test_commits_that_hide_the_failure_give_a_range(bisect, history, change, broken):
    mended = LIBRARY | change
    shas = history({18: broken, 20: change | broken, 22: mended})
    ran = bisect(shas[0])
    assert (ran.status, ran.json["first_bad"], ran.json["candidates"]) == (0, None, shas[18:23])
    assert "one of these 5" in ran.err


def test_broken_commits_elsewhere_are_stepped_around(bisect, history):
    touches = {n: {"csrc/mode.h": pinned.HEADER + f"// {n}\n"} for n in range(1, 30)}
    shas = history(touches | {12: UNPARSABLE, 26: MENDED, 30: SHIFT})
    ran = bisect(shas[0])
    assert ran.json["first_bad"] == shas[30]
    assert "unknown" in [each["state"] for each in ran.json["tested"]]


def test_a_commit_with_a_syntax_error_away_from_the_failure_is_not_good(bisect, history):
    broken = {"tiny/ops.py": f"{OPS}{'#' * 3000}\ndef unused():\n    (\n"}
    shas = history({18: broken, 20: {"tiny/ops.py": OPS} | SHIFT})
    assert bisect(shas[0]).json["candidates"] == shas[18:21]


def test_an_engine_that_cannot_be_read_needs_the_failure_named(bisect, history, workspace):
    write_files(workspace.folder, {"eng/engine/more.py": "import tiny\n("})
    shas = history({23: RENAME})
    ran = bisect(shas[0])
    assert (ran.status, "engine/more.py:2 cannot be parsed" in ran.err) == (2, True)
    assert bisect(shas[0], "main", "--failure", "tiny.scale").json["first_bad"] == shas[23]


def test_a_linked_folder_is_read(bisect, tmp_path):
    repo = Repo(tmp_path / "lib")
    repo.commit(LIBRARY)
    repo.commit({"tiny/ops.py": None, "real/__init__.py": OPS})
    (repo.path / "tiny/ops").symlink_to("../real")
    changes = ({}, {}, {"real/__init__.py": RENAME["tiny/ops.py"]}, {})
    shas = [repo.commit(files) for files in changes]
    assert bisect(shas[0]).json["first_bad"] == shas[2]


@pytest.mark.parametrize("change", ["engine", "python"])
def test_steps_are_tested_again_after_a_change_to_what_they_read(
    change, bisect, history, monkeypatch, workspace
):
    shas = history(
        {n: {"csrc/mode.h": f"{pinned.HEADER}// {n}"} for n in range(1, 30)} | {30: SHIFT}
    )
    with monkeypatch.context() as unfinished:
        unfinished.setattr(Journal, "remove", lambda _: None)
        bisect(shas[0])
        assert bisect(shas[0]).json["resumed"]
    if change == "engine":
        write_files(workspace.folder, {"eng/engine/more.py": "import tiny"})
    else:
        monkeypatch.setattr("sys.version", "another")
        monkeypatch.setattr("kmatrix.bisect.run.code_version", code_version.__wrapped__)
    assert bisect(shas[0]).json["resumed"] == 0


def test_a_commit_that_lacks_most_names_is_not_blamed_for_one_removed_later(
    bisect, history, workspace, tmp_path
):
    names = [f"op{n}" for n in range(8)]
    write_files(workspace.folder, {"eng/engine/more.py": f"from tiny import {', '.join(names)}"})
    whole, less = (OPS + "".join(f"{n} = 1\n" for n in some) for some in (names, names[1:]))
    changes = {1: whole, 2: OPS, 18: whole, 30: less}
    shas = history({at: {"tiny/ops.py": text} for at, text in changes.items()})
    assert bisect(shas[1]).json["first_bad"] == shas[30]


def test_a_merge_is_one_step_and_its_branch_can_be_searched(bisect, tmp_path):
    script = histories.Script()
    start = script.commit(LIBRARY)
    script.commit({"a": ""}, branch="topic", parent=start)
    inner = script.commit(SHIFT, branch="topic")
    tip = script.commit({"b": ""}, branch="topic")
    before = script.commit({"c": ""})
    merge = script.commit(SHIFT | {"a": "", "b": ""}, merge=tip)
    script.commit({"d": ""})
    shas = script.write(Repo(tmp_path / "lib"))
    ran = bisect(shas[start])
    assert ran.json["first_bad"] == shas[merge]
    assert f"--good {shas[before][:12]} --bad {shas[tip][:12]}" in ran.err
    assert bisect(shas[before][:12], shas[tip][:12]).json["first_bad"] == shas[inner]


def test_a_good_end_on_a_release_branch_that_mended_it_blames_no_commit(bisect, tmp_path):
    script = histories.Script()
    script.commit(LIBRARY)
    script.commit(SHIFT)
    fork = script.commit({"a": ""})
    script.commit(LIBRARY, branch="release", parent=fork)
    script.commit({"b": ""})
    script.write(Repo(tmp_path / "lib"))
    ran = bisect("release")
    assert ran.json["first_bad"] is None
    assert "may be older than the point where they part" in ran.err


@pytest.mark.parametrize(
    ("good", "bad", "said"),
    [
        ("main~10", "main", "breaks nothing in engine"),
        ("main~40", "main~30", "breaks nothing in engine"),
        ("main", "main~40", "is older than the good one"),
        ("main", "main", "the same commit"),
        ("main~40", "main~35", "the bad end"),
        ("main~35", "main", "the good end"),
        ("mian", "main", "did you mean 'main'?"),
        ("main~41", "main", "has no main~41"),
        ("1" * 40, "main", "has no commit"),
    ],
)
def test_ends_that_are_not_as_said_are_bad_input(bisect, history, good, bad, said):
    if good == "main~35":  # the unparsable commit, which must be all that precedes the break
        history({5: UNPARSABLE, 6: MENDED | SHIFT})
    else:
        history({5: UNPARSABLE, 6: MENDED, 20: SHIFT})
    ran = bisect(good, bad)
    assert (ran.status, ran.json.get("first_bad")) == (2, None)
    assert said in ran.err


def test_an_interrupted_search_goes_on_where_it_stopped(bisect, history, monkeypatch, workspace):
    touches = {n: {"csrc/mode.h": pinned.HEADER + f"// {n}\n"} for n in range(1, 30)}
    shas = history(touches | {30: SHIFT})
    whole, tested, real = bisect(shas[0]).json, [], EngineTest.test

    def interrupt_the_third(self, point):
        tested.append(point)
        if len(tested) == 3:
            raise KeyboardInterrupt
        return real(self, point)

    monkeypatch.setattr(EngineTest, "test", interrupt_the_third)
    assert bisect(shas[0]).status == 130
    resumed = bisect(shas[0]).json
    assert (resumed["first_bad"], resumed["tested"]) == (shas[30], whole["tested"])
    assert (resumed["resumed"], resumed["steps"]) == (2, whole["steps"] - 2)
    assert not set(tested[:2]) & set(tested[3:])
    assert not list((workspace.folder / "store" / "bisects").iterdir())


def test_it_needs_no_matrix_and_no_submodule_and_reads_over_the_network(workspace, git_host):
    served, url = git_host
    repo = Repo(served / "lib")
    repo.link("3rdparty/large", "../absent", "1" * 40)
    shas = [repo.commit(files) for files in (LIBRARY, {}, SHIFT, {})]
    pinned.with_engine(workspace)
    for library in (f"git+{url}/lib", repo.path):
        ends = ("--good", shas[0][:8], "--bad", "HEAD")
        ran = here(workspace, "bisect", library, *ends, "--engine", "eng")
        assert (ran.status, ran.out.split()[:4]) == (0, ["first", "bad", "commit:", shas[2][:12]])
    assert not (workspace.folder / "store" / "trees").exists()


def test_a_name_that_moves_into_a_submodule_is_not_missing(bisect, tmp_path):
    inner = Repo(tmp_path / "jit").commit({"python_api.hpp": 'm.def("gemm", &gemm);\n'})
    repo = Repo(tmp_path / "lib")
    good = repo.commit(LIBRARY)
    repo.link("third-party/jit", "../jit", inner)
    repo.commit({"csrc/bind.cpp": BINDINGS.replace('m.def("gemm", &gemm);', "")})
    culprit = repo.commit(SHIFT)
    assert bisect(good).json["first_bad"] == culprit


def test_a_pin_is_searched_with_its_patches(bisect, history, workspace, tmp_path):
    shas = history({10: RENAME, 30: SHIFT})
    lines = ("--- /dev/null", "+++ b/tiny/old.py", "@@ -0,0 +1 @@", "+def scale(v, factor): ...")
    lines += ("--- a/tiny/__init__.py", "+++ b/tiny/__init__.py", "@@ -2 +2,2 @@")
    lines += (" from ._C import Mode, gemm", "+from .old import scale", "")
    write_files(workspace.folder, {"keep.patch": "\n".join(lines)})
    pins = {"p": {"git": str(tmp_path / "lib"), "ref": "main", "patches": ["keep.patch"]}}
    workspace.matrix(pins, {"b": pinned.BASE}, engines=pinned.with_engine(workspace))
    assert bisect(shas[0]).json["first_bad"] == shas[10]
    assert bisect(shas[0], library="tiny/p").json["first_bad"] == shas[30]
    assert "did you mean 'tiny'?" in bisect(shas[0], library="tini").err


@pytest.mark.real
def test_500_commits_of_aiter_with_one_shifted_enum(real_engine_workspace, git_host):
    served, url = git_host
    history = histories.aiter_history(served / "aiter")
    workspace = real_engine_workspace
    workspace.matrix({"p": {"git": f"{url}/aiter", "ref": "main"}}, {"b": pinned.BASE}, "aiter")
    engine = ("--engine", "vllm==0.9.2", "--json")
    ran = here(workspace, "bisect", "aiter", "--good", history.line[0], "--bad", "main", *engine)
    assert (ran.status, ran.json["first_bad"]) == (0, history.culprit)
    assert ran.json["steps"] <= 12
    assert all("enum-mismatch" in line for line in ran.json["failures"])
    before = here(workspace, "check", "--library", f"git+{url}/aiter@{history.line[0]}", *engine)
    assert before.status == 1


@pytest.fixture
def real_engine_workspace(workspace):
    """A store of its own, so that the history is not left behind, with the shared downloads."""
    (store := workspace.folder / "store").mkdir()
    for name in ("downloads", "releases"):
        (store / name).symlink_to(Store.default().folder(name))
    return workspace
