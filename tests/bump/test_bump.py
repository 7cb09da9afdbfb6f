"""`kmatrix bump` as far as the contract, with no daemon in reach."""

import json

import pytest
from markdown_it import MarkdownIt

from kmatrix.bump import files
from kmatrix.bump.assess import Assessor
from tests.support import histories, pinned
from tests.support.git import Repo
from tests.support.pinned import LIBRARY, OPS, RENAME, SHIFT, UNPARSABLE, here
from tests.support.workspace import write_files

MATRIX = """\
# Ours.
version: 1
bases:
  b: {platform: rocm, image: "kmatrix-test:absent", archs: [gfx942]}
engines: {eng: {path: eng}}
libraries:
  tiny:
    git: ../lib
    pins:
      p: {PIN, serves: [eng]}  # the one
"""


class BumpProject:
    """A matrix with one pin, `p`, of a library whose history the test writes."""

    def __init__(self, workspace):
        self.workspace, self.path = workspace, workspace.folder / "matrix.yaml"
        pinned.with_engine(workspace)

    def history(self, changes=None, tags=None):
        """Write commits 0 to 12, with `changes` and `tags` by number, and return their SHAs."""
        self.repo, self.shas = histories.linear(
            self.path.parents[1] / "lib", LIBRARY, changes or {}, 12
        )
        for name, at in (tags or {}).items():
            self.repo.git("tag", name, self.shas[at])
        return self.shas

    def pin(self, text, more=""):
        self.path.write_text(MATRIX.replace("PIN", text) + more)

    def has_pin(self, text):
        return self.path.read_text() == MATRIX.replace("PIN", text)

    def lock(self, commit, **spec):
        entry = {"commit": commit, "describe": "0.0", "reverts": [], "tag": "v" in spec["ref"]}
        sources = {"tiny/p": entry | {"spec": {"git": "../lib", **spec}}}
        self.path.with_suffix(".lock").write_text(json.dumps({"version": 1, "sources": sources}))

    @property
    def locked(self):
        return self.workspace.lock["sources"]["tiny/p"]

    @property
    def files(self):
        """Return the bytes of the matrix and its lock."""
        return {path.name: path.read_bytes() for path in self.path.parent.glob("*matrix.*")}

    @property
    def body(self):
        return (self.workspace.folder / "out" / "body.md").read_text()

    def bump(self, *more, how=("--contract-only",)):
        return here(
            self.workspace, "bump", "tiny", "p", "--json", "--body=out/body.md", *how, *more
        )


@pytest.fixture
def project(workspace):
    return BumpProject(workspace)


TAGS = {"v1.2": 1, "v1.9": 3, "v1.10": 5, "v1.10.post1": 6, "v2.0rc1": 8, "nightly-9": 9}


@pytest.mark.parametrize(
    ("before", "arguments", "after", "at"),
    [
        ("ref: v1.2", [], "ref: v1.10.post1", 6),
        ("ref: 'v1.2'", ["v1.9"], "ref: 'v1.9'", 3),
        ("ref: v1.10", ["v1.2"], "ref: v1.2", 1),
        ("ref: v1.2", ["main~2"], "commit: {10}", 10),
        ("ref: v1.2, follow: main", [], "commit: {12}, follow: main", 12),
        ("ref: v1.2, follow: nightly-*", [], "ref: nightly-9, follow: nightly-*", 9),
        ("commit: {0}", [], "commit: {12}", 12),
        ("commit: {0}", ["--newest-tag"], "commit: {6}", 6),
    ],
)
def test_a_candidate_that_holds_changes_one_value_and_the_lock(
    project, before, arguments, after, at
):
    shas = project.history(tags=TAGS)
    project.pin(before.format(*shas))
    ran = project.bump(*arguments)
    assert (ran.status, ran.json["outcome"], ran.json["moved"]) == (0, "moved", True)
    assert project.has_pin(after.format(*shas))
    assert project.locked["commit"] == ran.json["candidate"]["commit"] == shas[at]
    assert "**Nothing was built.**" in project.body
    files_after = project.files
    assert project.bump(*arguments).json["outcome"] == "current"
    assert project.files == files_after


def test_a_branch_moves_in_the_lock_alone_and_its_twin_stays(project):
    shas = project.history()
    project.pin("ref: main", "      twin: {ref: main}\n")
    project.lock(shas[2], ref="main")
    matrix = project.path.read_bytes()
    assert project.bump().json["commits"] == 10
    assert project.path.read_bytes() == matrix
    assert project.locked["commit"] == shas[12]
    assert project.workspace.lock["sources"]["tiny/twin"]["commit"] == shas[2]


def test_it_follows_nothing_backwards_and_no_tag_that_moved(project):
    shas = project.history(tags={"v1": 5})
    project.pin(f"commit: {shas[9]}")
    assert project.bump("--newest-tag").json["outcome"] == "current"
    project.pin("ref: v1")
    project.lock(shas[2], ref="v1")
    ran = project.bump()
    assert (ran.json["outcome"], project.locked["commit"]) == ("current", shas[2])
    assert "the tag v1 has moved" in ran.err
    assert (project.bump("v1").json["outcome"], project.locked["commit"]) == ("moved", shas[5])


def test_a_dry_run_writes_only_the_body(project):
    project.pin(f"commit: {project.history()[0]}")
    before = project.files
    ran = project.bump("--dry-run")
    assert (ran.status, ran.json["outcome"], project.files) == (0, "holds", before)
    assert "## Commits (12, newest first)" in project.body


def test_a_break_names_its_commit_and_offers_the_one_before_with_no_daemon(project):
    shas = project.history({7: SHIFT})
    project.pin(f"commit: {shas[0]}")
    before = project.files
    ran = project.bump(how=())
    assert (ran.status, ran.json["outcome"], project.files) == (1, "failed", before)
    assert (ran.json["first_bad"], ran.json["newest_good"]) == (shas[7], shas[6])
    assert all("enum-mismatch" in each for each in ran.json["failures"])
    assert f"kmatrix bump tiny p {shas[6]}" in ran.err
    assert shas[7][:12] in project.body
    assert "no build has confirmed it" in project.body
    assert project.bump("--no-bisect").json["first_bad"] is None
    assert not project.bump("--take-good", how=()).json["moved"]


def test_the_offer_is_clear_of_an_earlier_break_too_and_can_be_taken(project):
    shas = project.history({4: RENAME, 8: SHIFT, 10: {"tiny/ops.py": OPS}})
    project.pin("ref: main")
    project.lock(shas[0], ref="main")
    ran = project.bump("--take-good")
    assert (ran.status, ran.json["first_bad"], ran.json["newest_good"]) == (1, shas[8], shas[3])
    assert (ran.json["moved"], project.locked["commit"]) == (True, shas[3])
    assert project.has_pin("ref: main")
    assert project.bump("--take-good").json["newest_good"] is None


def test_an_excused_break_and_one_in_an_engine_that_is_not_served_hold(project):
    shas = project.history({7: RENAME})
    project.pin(f"commit: {shas[0]}, excuses: [{{check: contract, case: tiny.sc*, reason: r}}]")
    assert project.bump("--dry-run").status == 0
    write_files(project.workspace.folder, {"other/more/__init__.py": "from tiny import fuse"})
    text = MATRIX.replace("PIN", f"commit: {shas[0]}").replace("[eng]", "[other]")
    project.path.write_text(text.replace("{eng: ", "{other: {path: other}, eng: "))
    ran = project.bump()
    assert (ran.status, ran.json["outcome"]) == (0, "moved")
    assert "eng, which this pin does not serve, breaks" in ran.err


@pytest.mark.parametrize(
    ("changes", "serves", "how", "said"),
    [
        ({}, "[eng]", (), "tiny-p-b was not tested"),
        ({}, "[]", ("--contract-only",), "no served engine"),
        (
            {5: dict.fromkeys(["tiny/ops.py", *UNPARSABLE])},
            "[eng]",
            ("--contract-only",),
            "no served",
        ),
        ({5: UNPARSABLE}, "[]", ("--contract-only",), "tiny/__init__.py:1"),
    ],
)
def test_what_nothing_has_tested_does_not_move(project, changes, serves, how, said):
    shas = project.history(changes)
    project.path.write_text(MATRIX.replace("PIN", f"commit: {shas[0]}").replace("[eng]", serves))
    before = project.files
    ran = project.bump(how=how)
    assert (ran.status, ran.json["outcome"], project.files) == (3, "untested", before)
    assert said in ran.json["untested"]
    assert said in project.body


@pytest.mark.parametrize(
    ("changes", "engine", "module"),
    [
        ({5: UNPARSABLE}, {}, "tiny"),
        ({1: UNPARSABLE}, {}, "tiny"),
        ({}, {"eng/engine/more.py": "import tiny\n("}, "engine.more"),
        ({}, {"eng/engine/__init__.py": "import tiny\n("}, "engine"),
    ],
)
def test_source_that_cannot_be_read_holds_the_pin_back(project, changes, engine, module):
    first = project.history(changes)[1]
    write_files(project.workspace.folder, engine)
    project.pin(f"commit: {first}")
    before = project.files
    ran = project.bump()
    assert (ran.status, project.files) == (1, before)
    assert "cannot be parsed" in ran.json["failures"][0]
    project.pin(f"commit: {first}, excuses: [{{check: contract, case: {module}, reason: r}}]")
    assert project.bump().json["outcome"] == "moved"


def patch(old, new):
    return f"--- a/tiny/note.txt\n+++ b/tiny/note.txt\n@@ -1 +1 @@\n-{old}\n+{new}\n"


def test_a_patch_that_stops_applying_is_traced_and_a_renewed_one_is_taken(project):
    notes = {1: "one\n", 6: "two\n", 11: "ours\n"}
    shas = project.history({at: {"tiny/note.txt": text} for at, text in notes.items()})
    write_files(project.workspace.folder, {"fix.patch": patch("one", "ours")})
    project.pin(f"commit: {shas[1]}, patches: [fix.patch]")
    ran = project.bump(shas[9])
    assert (ran.status, ran.json["first_bad"], ran.json["newest_good"]) == (1, shas[6], shas[5])
    assert "fix.patch does not apply" in ran.json["failures"][0]
    write_files(project.workspace.folder, {"fix.patch": patch("two", "ours")})
    assert project.bump(shas[9]).json["outcome"] == "moved"
    assert "upstream already holds it" in project.bump().json["notes"][0]


@pytest.mark.heavy
def test_a_release_moves_along_the_index_and_a_break_names_its_release(project, index):
    for version, change in (("1.0", {}), ("1.1", {}), ("1.2", SHIFT), ("1.3", SHIFT), ("2a1", {})):
        sources = {name.replace("csrc", "tiny"): text for name, text in (LIBRARY | change).items()}
        index.add_wheel("tiny", version, sources | {"tiny/_C.so": "gemm\0Mode\0"})
    project.workspace.env["PIP_INDEX_URL"] = index.url
    project.pin("pypi: tiny==1.0")
    ran = project.workspace.run("bump", "tiny", "p", "--json", "--contract-only", "--take-good")
    assert ran.json["candidate"] == {"name": "tiny==1.3", "commit": None}
    assert (ran.json["first_bad"], ran.json["newest_good"]) == ("tiny==1.2", "tiny==1.1")
    assert project.has_pin("pypi: tiny==1.1")
    assert project.locked["files"][0]["name"].startswith("tiny-1.1-")

    engine_that_pins(project, "https://example.invalid/them/tiny", "0" * 40)
    write_files(project.workspace.folder, {"eng/requirements.txt": "tiny==1.0"})
    project.workspace.run("bump", "tiny", "p", "--contract-only", "--from", "eng")
    assert project.has_pin("pypi: tiny==1.0")


def engine_that_pins(project, url, ref):
    dockerfile = (
        f'FROM x\nARG TINY_REF="{ref}"\nRUN git clone {url} t && cd t && git checkout $TINY_REF\n'
    )
    write_files(project.workspace.folder, {"eng/docker/Dockerfile": dockerfile})


def test_it_takes_an_engines_own_pin_and_that_engine_decides(project):
    shas = project.history({9: SHIFT})
    project.path.write_text(MATRIX.replace("PIN", f"commit: {shas[0]}").replace("[eng]", "[]"))
    engine_that_pins(project, "https://example.invalid/them/tiny", shas[4][:8])
    ran = project.bump("--from", "eng")
    assert (ran.status, project.locked["commit"]) == (0, shas[4])
    assert "docker/Dockerfile:2" in project.body
    engine_that_pins(project, "https://example.invalid/them/tiny", shas[10][:8])
    assert project.bump("--from", "eng").json["first_bad"] == shas[9]


def test_it_follows_an_engine_to_a_fork(project, git_host):
    shas, (served, url) = project.history(), git_host
    fork = Repo(served / "fork" / "tiny")
    fork.git("pull", "--quiet", str(project.repo.path), "main")
    engine_that_pins(project, f"{url}/fork/tiny", theirs := fork.commit({"more": ""}))
    project.pin(f"commit: {shas[0]}")
    assert project.bump("--from", "eng").json["commits"] == 13
    assert project.has_pin(f"git: {url}/fork/tiny, commit: {theirs}")


@pytest.mark.parametrize(
    ("pin", "arguments", "said"),
    [
        ("ref: main", ["v9"], "has no tag, branch or commit 'v9'"),
        ("ref: main", ["--newest-tag"], "has no tag that is a version"),
        ("ref: main", ["main", "--newest-tag"], "REF does not go with --newest-tag"),
        ("ref: main", ["--from", "eng"], "does not pin tiny"),
        ("ref: main", ["--body", "matrix.yaml"], "not a file that may be written"),
        ("path: eng", [], "has no upstream"),
        ("ref: &r main}\n      o: {ref: *r", ["main~1"], "pins.o.ref would change too"),
    ],
)
def test_bad_input_changes_nothing(project, pin, arguments, said):
    project.history()
    project.pin(pin)
    before = project.files
    ran = project.bump(*arguments)
    assert (ran.status, project.files) == (2, before)
    assert said in ran.json["error"]["message"]


def test_an_edit_made_meanwhile_is_kept_unless_it_is_of_this_pin(project, monkeypatch):
    shas, real = project.history(), Assessor.assess
    edits = [MATRIX.replace("PIN", f"commit: {shas[at]}") + "# meanwhile\n" for at in (1, 0)]

    def assess(*arguments):
        project.path.write_text(edits.pop(0))
        return real(*arguments)

    monkeypatch.setattr(Assessor, "assess", assess)
    for status, at in ((2, 1), (0, 12)):
        project.pin(f"commit: {shas[0]}")
        assert project.bump().status == status
        assert (
            project.path.read_text()
            == MATRIX.replace("PIN", f"commit: {shas[at]}") + "# meanwhile\n"
        )


def test_if_the_lock_cannot_be_written_the_matrix_is_put_back(project, monkeypatch):
    project.pin(f"commit: {project.history()[0]}")
    before, real = project.files, files.write_atomic

    def write(path, text):
        if path.suffix == ".lock":
            raise OSError(28, "No space left on device")
        real(path, text)

    monkeypatch.setattr(files, "write_atomic", write)
    assert (project.bump().status, project.files) == (3, before)


HOSTILE = "``` Fixes #1 @everyone <img src=x> [a](http://b) \x1b[31m\u202e ````"


@pytest.mark.parametrize("change", [{}, SHIFT])
def test_upstreams_words_stay_text_in_the_body(project, change):
    script = histories.Script()
    script.commit(LIBRARY)
    for number in range(300):
        script.commit(change if number == 290 else {}, HOSTILE + "x" * 5000)
    repo = Repo(project.path.parents[1] / "lib")
    project.pin(f"commit: {script.write(repo)[1]}")
    repo.git("tag", tag := "v1`@everyone`<b>#1", "main")
    assert project.bump(tag).status == (1 if change else 0)
    assert len(project.body) < 60_000
    assert not {"\x1b", "\u202e"} & set(project.body)
    tokens = [t for block in MarkdownIt().parse(project.body) for t in block.children or [block]]
    assert {t.type for t in tokens if "@everyone" in t.content} == {"fence", "code_inline"}
    assert not [t for t in tokens if t.type.startswith(("html", "link", "image"))]
