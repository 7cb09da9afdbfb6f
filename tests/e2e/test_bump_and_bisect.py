"""`bisect --cell` and `bump` on the tiny library, over a real git server."""

import subprocess
from dataclasses import dataclass

import pytest

from tests.support import docker, histories, servers
from tests.support.workspace import TINY, Workspace, tiny_source

NATIVE = (TINY / "source" / "native.c").read_text()
OPS = (TINY / "source" / "tiny" / "ops.py").read_text()
SPOILED = {"native.c": NATIVE.replace("return ", "return 1 + ", 1)}
NO_BUILD = {"native.c": "not C at all\n"}


@dataclass
class Upstream:
    workspace: Workspace
    shas: list

    @property
    def files(self):
        return [path.read_bytes() for path in sorted(self.workspace.folder.glob("matrix.*"))]

    def bisect(self, good, bad):
        ends = ("--good", self.shas[good], "--bad", self.shas[bad])
        return "bisect", "tiny", *ends, "--cell", "tiny-up-b", "--json"


@pytest.fixture(scope="module")
def make(tmp_path_factory, base):
    with servers.git_server(served := tmp_path_factory.mktemp("served")) as url:

        def upstream(changes, count):
            workspace = Workspace(folder := tmp_path_factory.mktemp("upstream"))
            first = histories.files_of(tiny_source(folder / "first"))
            shas = histories.linear(served / folder.name, first, changes, count)[1]
            pin = {"git": f"{url}/{folder.name}", "commit": shas[0]}
            workspace.matrix({"up": pin}, {"b": base})
            return Upstream(workspace, shas)

        yield upstream


@pytest.fixture(scope="module")
def spoiled(make):
    """The fourth commit does not build, and the sixth gets a kernel's numbers wrong."""
    upstream = make({4: NO_BUILD, 5: {"native.c": NATIVE}, 6: SPOILED}, 8)
    assert upstream.workspace.build().status == 0
    return upstream


def test_bisect_finds_the_commit_that_spoils_a_kernel_and_leaves_the_cell_alone(spoiled):
    before, image = spoiled.files, docker.inspect("kmatrix:tiny-up-b")["Id"]
    ran = spoiled.workspace.run(*spoiled.bisect(0, 8))
    assert (ran.status, ran.json["first_bad"]) == (0, spoiled.shas[6])
    assert ran.json["failures"] == ["kernels-cpu: scale: scale(21) is 43, not 42"]
    states = {spoiled.shas.index(each["commit"]): each["state"] for each in ran.json["tested"]}
    assert (states[4], states[5]) == ("unknown", "good")
    assert ran.err.count("checking compile") == 1  # at the bad end, to learn what fails
    assert (spoiled.files, docker.inspect("kmatrix:tiny-up-b")["Id"]) == (before, image)


def test_bump_refuses_that_head_and_moves_to_the_commit_that_it_offers(spoiled):
    workspace, shas, before = spoiled.workspace, spoiled.shas, spoiled.files
    ran = workspace.run("bump", "tiny", "up", "--json", "--body", "body.md")
    assert (ran.status, ran.json["first_bad"], ran.json["newest_good"]) == (1, shas[6], shas[5])
    assert "scale(21) is 43" in (workspace.folder / "body.md").read_text()
    assert workspace.run("bump", "tiny", "up", shas[5], "--require-gpu").status == 3
    assert spoiled.files == before

    ran = workspace.run("bump", "tiny", "up", shas[5], "--json")
    assert (ran.status, ran.json["outcome"], ran.json["cells"][0]["outcome"]) == (
        0,
        "moved",
        "holds",
    )
    assert spoiled.files[1] == before[1].replace(shas[0].encode(), shas[5].encode())
    cell = workspace.build("--locked").cell
    assert (cell["status"], cell["rebuilt"]) == ("cpu-verified", False)


def test_a_cell_that_cannot_be_built_here_is_skipped_and_says_so(spoiled, base):
    workspace = spoiled.workspace
    (pin,) = workspace.lock["sources"].values()
    far = base | {"image": f"127.0.0.1:{servers.free_port()}/absent:1"}
    source = {"git": pin["spec"]["git"], "commit": spoiled.shas[0]}
    workspace.matrix({"up": source}, {"b": base, "far": far})
    ran = workspace.run("bump", "tiny", "up", spoiled.shas[5], "--json", "--strict")
    assert (ran.status, [each["outcome"] for each in ran.json["cells"]]) == (
        3,
        ["holds", "skipped"],
    )
    assert workspace.run("bump", "tiny", "up", spoiled.shas[5]).status == 0


def test_a_candidate_that_alone_cannot_be_built_here_is_not_passed_over(make):
    upstream = make({1: {"pyproject.toml": '[build-system]\nrequires = ["new-tool"]\n'}}, 1)
    workspace = upstream.workspace
    assert workspace.build().status == 0
    workspace.env["PIP_INDEX_URL"] = f"http://127.0.0.1:{servers.free_port()}/simple"
    before = upstream.files
    ran = workspace.run("bump", "tiny", "up", upstream.shas[1], "--json")
    assert (ran.status, ran.json["cells"][0]["outcome"]) == (1, "regressed")
    assert "the old pin has an image, and the candidate has none" in ran.json["failures"][0]
    assert upstream.files == before


def test_a_module_that_stops_loading_stops_a_bump_and_a_deleted_one_is_only_listed(make):
    added = {"tiny/spare.py": "", "tiny/old.py": ""}
    upstream = make({1: added, 2: {"tiny/old.py": None}, 3: {"tiny/spare.py": "def f(:"}}, 4)
    workspace, shas = upstream.workspace, upstream.shas
    path = workspace.folder / "matrix.yaml"
    path.write_text(path.read_text().replace(shas[0], shas[1]))
    ran = workspace.run("bump", "tiny", "up", "--json", "--body", "body.md")
    assert (ran.status, ran.json["moved"]) == (1, False)
    assert (ran.json["first_bad"], ran.json["newest_good"]) == (shas[3], shas[2])
    for text in (ran.out, ran.err, (workspace.folder / "body.md").read_text()):
        assert "tiny.spare no longer loads: SyntaxError" in text
        assert "tiny.old is gone" in text
    assert workspace.run("bump", "tiny", "up", shas[2], "--json").json["moved"]


@pytest.mark.slow
def test_a_killed_search_goes_on_and_climbs_no_higher_than_the_failing_check(make):
    upstream = make({6: {"tiny/ops.py": f"import absent\n{OPS}"}}, 8)
    with upstream.workspace.start(*upstream.bisect(0, 8), stderr=subprocess.PIPE) as child:
        next(line for line in child.stderr if " is good" in line)
        child.kill()
    ran = upstream.workspace.run(*upstream.bisect(0, 8))
    assert (ran.json["first_bad"], ran.json["resumed"]) == (upstream.shas[6], 1)
    assert "checking imports" in ran.err
    assert "checking compile" not in ran.err
    assert "checking kernels" not in ran.err


@pytest.mark.slow
def test_one_failure_of_the_build_is_told_from_another(make):
    upstream = make({2: NO_BUILD, 3: {"native.c": "#include <absent.h>\n"}}, 4)
    ran = upstream.workspace.run(*upstream.bisect(0, 4))
    assert (ran.json["first_bad"], ran.json["candidates"]) == (None, upstream.shas[2:4])
    assert upstream.workspace.run(*upstream.bisect(3, 4)).status == 2
    assert "fails no check" in upstream.workspace.run(*upstream.bisect(0, 1)).err


@pytest.mark.slow
def test_a_failure_that_the_old_pin_shares_stops_a_bump(make):
    upstream = make({1: SPOILED}, 2)
    workspace, path = upstream.workspace, upstream.workspace.folder / "matrix.yaml"
    path.write_text(path.read_text().replace(upstream.shas[0], upstream.shas[1]))
    ran = workspace.run("bump", "tiny", "up", "--json")
    assert (ran.status, ran.json["first_bad"]) == (1, None)
    assert "the old pin fails too" in ran.json["failures"][0]
