"""`kmatrix report` on exports and stores, where there is no daemon."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from kmatrix.cli import main
from kmatrix.records import Case
from kmatrix.verify.result_store import ResultStore
from tests.report.samples import ARCHS, card, record, without_image
from tests.support.workspace import Ran, write_files

BASES = {"b": {"platform": "rocm", "image": "base.invalid/b:1", "archs": "gfx942"}}


@pytest.fixture
def report(workspace, monkeypatch, capsys):
    monkeypatch.chdir(workspace.folder)
    monkeypatch.setenv("KMATRIX_CACHE", workspace.env["KMATRIX_CACHE"])
    monkeypatch.setenv("DOCKER_HOST", "unix:///nonexistent.sock")
    return lambda *arguments: Ran(main(["report", *map(str, arguments)]), *capsys.readouterr())


@pytest.fixture
def export(workspace):
    """Write cells into a folder, in the form that `build --export` gives them."""

    def write(name, *cards):
        files = {
            f"{name}/cell-{each.cell}.kmatrix.json": json.dumps(
                {"format": 1, "name": each.cell, "card": each.to_json()}
            )
            for each in cards
        }
        write_files(workspace.folder, files)

    return write


def statuses(ran):
    return {name: cell["status"] for name, cell in ran.cells.items()}


def test_runners_merge_in_any_order_and_each_adds_its_gpu(report, export):
    export("all/one", card("0.10", gpus=ARCHS[:1]), card("0.9"))
    export("all/two", card("0.10", gpus=ARCHS[1:]), without_image("x", "b", "failed", "no"))
    merged = report("--json", "--from", "all/one", "--from", "all/two")
    assert list(statuses(merged).items()) == [
        ("tiny-0.9-b", "cpu-verified"),
        ("tiny-0.10-b", "gpu-verified"),
        ("tiny-x-b", "failed"),
    ]
    assert merged.status == 0
    assert report("--json", "--from", "all/two", "--from", "all/one").json == merged.json
    assert report("--format=json", "--from", "all").json == merged.json


def test_a_store_with_only_records_can_fail_an_exported_image(report, export, store):
    export("built", passed := card())
    store.folder("logs").joinpath("gpu.log").write_text("row 7 is zero")
    wrong = [Case("gemm", "failed", "wrong", "gfx950")]
    found = record(passed.image, "kernels-gpu", wrong, {"gpu": "G"})
    write_files(store.root, {"trees/a/upstream.kmatrix.json": "not an export"})
    ResultStore(store).add(replace(found, log="logs/gpu.log"))
    cell = report("--json", "--from=built", "--from", store.root).cell
    assert cell["archs"] == {"gfx942": "cpu-verified", "gfx950": "failed"}
    assert (cell["logs"], cell["pull"]) == ({"kernels-gpu": "row 7 is zero"}, None)
    alone = report("--from", store.root)
    assert (alone.status, "matrix.yaml" in alone.err) == (2, True)


def test_a_matrix_adds_its_order_and_its_unbuilt_cells_and_hides_no_result(
    report, export, workspace
):
    workspace.matrix({name: workspace.source(name) for name in "zya"}, BASES)
    export("exports", card("a"), without_image("y", "b", "skipped", "offline"), card("gone"))
    assert list(statuses(report("--json", "--from=exports")).items()) == [
        ("tiny-z-b", "unbuilt"),
        ("tiny-y-b", "skipped"),
        ("tiny-a-b", "cpu-verified"),
        ("tiny-gone-b", "cpu-verified"),
    ]
    assert list(report("--json", "--from=exports", "*-a-*").cells) == ["tiny-a-b"]
    (workspace.folder / "quiet").mkdir()
    quiet = report("--json", "--from=quiet", "--repository=")
    assert (quiet.status, len(quiet.cells), "is empty" in quiet.err) == (0, 3, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "matrix.yaml: there is no such file"),
        (["--from=exports", "-f", "other.yaml"], "other.yaml: there is no such file"),
        (["--from=absent"], "--from absent: there is no such folder"),
        (["--from=docker"], "--from docker: it holds no export and no store"),
        (["--from=damaged"], "cell-a.kmatrix.json: the export is damaged"),
        (["--from=exports", "tiny-a-c"], "did you mean 'tiny-a-b'?"),
        (["--from=exports", "--platform=cuda"], "no cuda cell matches"),
        (["--from=exports", "--format=html"], "name it with --output"),
        (["--from=exports", "--output=docker"], "docker is a folder"),
        (["--from=exports", "--format=html", "--output=mine"], "was not written by kmatrix"),
        (["--from=exports", "--format=html", "--output=mine/index.html"], "is a file"),
    ],
)
def test_bad_input_is_named_and_nothing_is_lost(report, export, workspace, arguments, cause):
    export("exports", card())
    write_files(workspace.folder, {"damaged/cell-a.kmatrix.json": "{", "mine/index.html": "mine"})
    ran = report(*arguments)
    assert (ran.status, ran.out) == (2, "")
    assert cause in ran.err
    assert [path.read_text() for path in (workspace.folder / "mine").iterdir()] == ["mine"]


def test_writing_the_site_again_removes_only_its_own_stale_pages(report, export, workspace):
    export("exports", card("a"), card("b"))
    report("--from=exports", "--format=html", "--output=site")
    write_files(workspace.folder, {"site/cells/notes.html": "mine", "site/CNAME": "mine"})
    cells = workspace.folder / "site/cells"
    (cells / "saved.html").write_bytes((cells / "tiny-a-b.html").read_bytes())
    ran = report("--from=exports", "--format=html", "--output=site", "--json", "tiny-b-b")
    assert list(ran.cells) == ["tiny-b-b"]
    left = {path.name for path in (workspace.folder / "site").rglob("*")}
    assert left == {"index.html", "CNAME", "cells", "notes.html", "saved.html", "tiny-b-b.html"}


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir, lambda path: path.symlink_to("gone")])
def test_no_page_is_written_if_one_would_replace_something_else(report, export, workspace, make):
    export("exports", card("a"), card("b"))
    mine = workspace.folder / "site/cells/tiny-b-b.html"
    mine.parent.mkdir(parents=True)
    make(mine)
    ran = report("--from=exports", "--format=html", "--output=site")
    assert (ran.status, "tiny-b-b.html was not written by kmatrix" in ran.err) == (2, True)
    assert set((workspace.folder / "site").rglob("*")) == {mine.parent, mine}


@pytest.mark.parametrize("kind", ["terminal", "markdown", "junit", "json"])
def test_a_file_and_a_pipe_get_what_stdout_would(report, export, workspace, kind):
    export("exports", card())
    command = ("--from=exports", f"--format={kind}")
    printed = report(*command).out
    assert report(*command, "--output=out/report").out == ""
    assert (workspace.folder / "out/report").read_text() == printed
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        report(*command, "--output=pipe")
        assert pipe.read() == printed


@pytest.mark.parametrize("more", [[], ["--output=/dev/stdout"]])
def test_a_summary_is_appended_to_as_utf8_in_any_locale(export, workspace, more):
    export("exports", card())
    workspace.env |= {"PYTHONIOENCODING": "ascii"}
    (summary := workspace.folder / "summary.md").write_text("before\n")
    with summary.open("a") as file:
        child = workspace.start("report", "--from=exports", "--format=markdown", *more, stdout=file)
        assert child.wait(120) == 0
    assert summary.read_text("utf-8").startswith("before\n# Compatibility")
    assert "✓ cpu-verified" in summary.read_text("utf-8")
