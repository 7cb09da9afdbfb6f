"""What one build takes from an earlier one, and when it must not."""

import uuid
import zipfile

import pytest

from tests.support import docker
from tests.support.workspace import Workspace, write_files

RECIPE = "docker/libraries/tiny"
DATA = {"tiny/data/deep/a.h": "1", "tiny/data/b.h": "2"}
LOOK = "find tiny/data -type f | wc -l > tiny/given.txt; [ -d tiny/data/deep ]\n"
# A pin, what it changes, and how many of the folder's files the build that counts is given.
PINS = {
    "first": ({}, 2),
    "python": ({"tiny/ops.py": "+# a bump"}, 0),
    "needed": ({"extra.sh": LOOK + "cat tiny/data/b.h"}, 2),
    "adds": ({"extra.sh": LOOK + "echo 3 > tiny/data/made.h"}, 2),
    "packing": ({"MANIFEST.in": ""}, 2),
    "rewrites": ({"tiny/data/b.h": "4", "extra.sh": LOOK + "sed -i s/4/5/ tiny/data/b.h"}, 2),
    "header": ({"tiny/data/b.h": "4"}, 2),
}


@pytest.fixture(scope="module")
def bumps(tmp_path_factory, base):
    workspace = Workspace(tmp_path_factory.mktemp("carried"))
    recipe = "version: 1\nplatform: rocm\nmodule: tiny\ncarried: {tiny/data: tiny/data}\n"
    changes = {"recipe.yaml": recipe, "checks/compile.py": None, "checks/kernels_cpu.py": None}
    write_files(workspace.folder / RECIPE, changes)
    sources = {name: DATA | {"extra.sh": LOOK} | pin[0] for name, pin in PINS.items()}
    workspace.matrix({name: workspace.source(name, s) for name, s in sources.items()}, {"b": base})
    ran = workspace.build("--jobs=1")
    assert ran.status == 0
    return {name: zipfile.ZipFile(ran.cells[f"tiny-{name}-b"]["wheel"]) for name in PINS}


@pytest.mark.parametrize("name", PINS)
def test_a_carried_folder_is_left_out_only_where_that_changes_nothing(bumps, name):
    wheel = bumps[name]
    assert int(wheel.read("tiny/given.txt")) == PINS[name][1]
    expected = {"rewrites": b"5", "header": b"4"}.get(name, b"2")
    assert (wheel.read("tiny/data/deep/a.h"), wheel.read("tiny/data/b.h")) == (b"1", expected)
    assert wheel.read("tiny/ops.py").endswith(b"# a bump\n") == (name == "python")


def test_warm_sh_has_a_lasting_cache_and_a_key_of_all_but_the_source(workspace, base):
    warm = (
        "import os, pathlib\n"
        "mark = pathlib.Path(os.environ['KMATRIX_BUILD_CACHE'], os.environ['KMATRIX_INPUTS'])\n"
        "pathlib.Path('/seen').write_text(str(mark.exists()))\n"
        "mark.touch()\n"
    )
    envs = {"a": {"RUN": uuid.uuid4().hex}, "c": {"RUN": uuid.uuid4().hex}}
    pins = {
        name: workspace.source(name, {"tiny/warm.py": warm}) | {"env": envs.get(name, envs["a"])}
        for name in "abc"
    }
    workspace.matrix(pins, {"b": base})
    ran = workspace.build("--jobs=1")
    script = "cat /seen; find /kmatrix* -type f 2>/dev/null || true"
    seen = [docker.shell(cell["tags"][0], script) for cell in ran.cells.values()]
    assert (ran.status, seen) == (0, ["False", "True", "False"])


def test_an_early_warm_sh_reads_its_input_until_the_wheel_is_installed(workspace, base):
    script = "#!/bin/sh\n[ -p /dev/stdin ] && cat && python3 -c 'import tiny' && echo yes >/seen\n"
    write_files(workspace.folder / RECIPE, {"recipe.yaml": "+warm_early: true", "warm.sh": script})
    unsuited = "sed -i s/py3-none-any/cp27-none-any/ make_wheel.py"
    pins = {"a": workspace.source("a"), "old": workspace.source("old", {"extra.sh": unsuited})}
    workspace.matrix(pins, {"b": base})
    cells = workspace.build().cells
    assert docker.shell(cells["tiny-a-b"]["tags"][0], "cat /seen") == "yes"
    assert "building the image failed" in cells["tiny-old-b"]["reason"]


def test_a_full_disk_during_warm_sh_is_no_verdict_and_leaves_no_image(workspace, base):
    hidden = "import os; os.system('cp /bin/sh /dev/full')"  # AITER hides such errors too
    workspace.matrix({"full": workspace.source("a", {"tiny/warm.py": hidden})}, {"b": base})
    ran = workspace.build()
    assert (ran.status, ran.cell["tags"]) == (3, [])
    assert "the disk is full" in ran.cell["reason"]
    assert workspace.run("list", "--json").cell["status"] == "unbuilt"
