"""A project with one cell, whose verdict shows the value of every input that went into it.

Each input holds 0, 1 or 2. The `kernels-cpu` case notes the values that reach it, and fails on a 2.
An engine's file makes one use of the library, or two, or imports a name that does not exist.
The case does not read the input `unread`, so after an edit of that alone its result is reused.
"""

import uuid

import yaml

from tests.support import docker
from tests.support.workspace import checks, write_files

RECIPE = "docker/libraries/tiny"
BAD = 2

_CASE = """\
import os
import pathlib
import subprocess

import tiny
from tiny import module

from .gpu.imported import VALUE as IMPORTED
from .linked.helper import VALUE as LINKED


def check_inputs(context):
    folders = (pathlib.Path(tiny.__file__).parent, pathlib.Path("/"))
    found = {path.stem: path.read_text() for each in folders for path in each.glob("*.value")}
    found |= {name.lower(): os.environ[name] for name in ("PIN_ENV", "BASE_ENV")}
    table = subprocess.check_output(["cat", folders[0] / "table.csv"])
    found |= {"module": module.VALUE, "table": table}
    found |= {"check": VALUE, "imported_check": IMPORTED, "linked_check": LINKED}
    context.note(" ".join(f"{name}={int(value)}" for name, value in sorted(found.items())))
    assert 2 not in map(int, found.values())


VALUE = %d
"""
_BUILD = """\
#!/bin/sh
set -eu
echo %d >tiny/build_script.value
cp /kmatrix/recipe/data/recipe_data.value tiny/
python3 make_wheel.py "$KMATRIX_OUT"
"""
_PATCH = "--- /dev/null\n+++ b/tiny/patch.value\n@@ -0,0 +1 @@\n+%d\n"
_ENGINE = ["from tiny import scale\n", "from tiny import scale, Mode\n", "from tiny import gone\n"]

# The inputs that are files: each one's path, and its text for a value.
_FILES = {
    "source": ("sources/a/tiny/source.value", "%d"),
    "module": ("sources/a/tiny/module.py", "VALUE = %d\n"),
    "table": ("sources/a/tiny/table.csv", "%d"),
    "unread": ("sources/a/tiny/unread.py", "VALUE = %d\n"),
    "linked_source": ("outside/linked_source.value", "%d"),
    "patch": ("a.patch", _PATCH),
    "build_script": (f"{RECIPE}/build.sh", _BUILD),
    "recipe_data": (f"{RECIPE}/data/recipe_data.value", "%d"),
    "warm_script": (f"{RECIPE}/warm.sh", "#!/bin/sh\necho %d >/warm_script.value\n"),
    "check": (f"{RECIPE}/checks/kernels_cpu.py", _CASE),
    "imported_check": (f"{RECIPE}/checks/gpu/imported.py", "VALUE = %d\n"),
    "linked_check": ("outside/checks/helper.py", "VALUE = %d\n"),
    "context": ("base/ignored/context.value", "%d"),
}
_ENGINE_FILES = {
    "engine": "engine/engine/tracked.py",
    "ignored_engine": "engine/engine/generated.py",
    "linked_engine": "outside/engine/model.py",
}
_SETTINGS = ("pin_env", "base_env", "dockerfile")  # in the matrix; the last is on if it is not 0
INPUTS = (*_FILES, *_ENGINE_FILES, *_SETTINGS, "local_image")


class Project:
    """The project's files and its local base image, with the value that each input has now."""

    def __init__(self, workspace, base):
        self.workspace, self.folder, self.base = workspace, workspace.folder, base
        self.image = f"kmatrix-test:{uuid.uuid4().hex}"
        self.values = dict.fromkeys(INPUTS, 0)
        workspace.source("a")
        recipe = {"version": 1, "platform": "rocm", "module": "tiny", "memory": {"build": 0.1}}
        files = {
            f"{RECIPE}/recipe.yaml": yaml.safe_dump(recipe | {"required": ["kernels-cpu"]}),
            f"{RECIPE}/checks/compile.py": None,
            "sources/a/tiny/__init__.py": "scale = Mode = None\n",
            "sources/a/tiny/ops.py": None,
            **{
                f"sources/a/tiny/extras/{name}.py": None
                for name in ("broken", "device", "optional")
            },
            "base/Dockerfile": f"FROM {self.image}\nCOPY ignored/context.value /\n",
            "engine/engine/__init__.py": "",
            ".gitignore": "ignored/\ngenerated.py\n",
        }
        write_files(self.folder, files)
        for name in INPUTS:
            self.set(name, 0)
        links = {
            "sources/a/tiny/linked_source.value": "../../../outside/linked_source.value",
            f"{RECIPE}/checks/linked": "../../../../outside/checks",
            "engine/engine/models": "../../outside/engine",
        }
        for name, target in links.items():
            (self.folder / name).symlink_to(target)

    def set(self, name, value):
        """Give an input a value, as a user would: by editing a file or rebuilding an image."""
        self.values[name] = value
        if name in _FILES:
            path, text = _FILES[name]
            self._save(path, text % value)
        elif name in _ENGINE_FILES:
            self._save(_ENGINE_FILES[name], _ENGINE[value])
        elif name in _SETTINGS:
            self.write_matrix("matrix.yaml")
        else:
            step = f"RUN echo {value} >/local_image.value # {self.image}"
            docker.derive(self.image, f"FROM {self.base['image']}\n{step}\n")

    def write_matrix(self, name, epoch=0):
        """Write the matrix. Another `epoch` changes every key, so that nothing built is reused."""
        base = {key: value for key, value in self.base.items() if key != "image"}
        base |= {"env": {"BASE_ENV": self.values["base_env"]}, "epoch": epoch}
        if self.values["dockerfile"]:
            base["dockerfile"] = {"path": "base/Dockerfile"}
        else:
            base["image"] = self.image
        pin = {"path": "sources/a", "patches": ["a.patch"], "serves": ["engine"]}
        pin["env"] = {"PIN_ENV": self.values["pin_env"]}
        matrix = {
            "version": 1,
            "bases": {"b": base},
            "libraries": {"tiny": {"pins": {"a": pin}}},
            "engines": {"engine": {"path": "engine"}},
        }
        self._save(name, yaml.safe_dump(matrix))

    def expected(self):
        """Return what `observed` must give for the inputs as they are now."""
        hidden = {"dockerfile", "unread", *_ENGINE_FILES}
        hidden |= set() if self.values["dockerfile"] else {"context"}
        seen = {name: value for name, value in sorted(self.values.items()) if name not in hidden}
        engine = [self.values[name] for name in _ENGINE_FILES]
        uses = sum(2 if value == 1 else 1 for value in engine)
        return {
            "status": "failed" if BAD in (*seen.values(), *engine) else "cpu-verified",
            "inputs": " ".join(f"{name}={value}" for name, value in seen.items()),
            "engine": f"engine has {uses} uses of tiny: {engine.count(BAD)} break",
        }

    def _save(self, name, text):
        """Replace a file in one step, as an editor does, since a run may be reading it."""
        write_files(self.folder, {"saving": text})
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / "saving").replace(self.folder / name)


def observed(cell):
    """Reduce a cell of kmatrix's JSON to its status and to what its checks saw."""
    by_name = checks(cell)
    return {
        "status": cell["status"],
        "inputs": "".join(note for note in by_name["kernels-cpu"]["notes"] if "=" in note),
        "engine": "".join(by_name["contract"]["notes"]).partition(",")[0],
    }
