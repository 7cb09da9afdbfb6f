"""Run the real command line in a folder with a matrix and a store of its own."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
TINY = ROOT / "tests" / "tiny"


@dataclass
class Ran:
    """The exit status and output of one run of kmatrix."""

    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def cells(self):
        """The cells in the JSON output, by id."""
        return {cell["id"]: cell for cell in self.json["cells"]}

    @property
    def cell(self):
        """The only cell in the JSON output."""
        (only,) = self.json["cells"]
        return only


def checks(cell):
    """Return a cell's checks by name."""
    return {check["name"]: check for check in cell["checks"]}


def failed(cell):
    """Return each failed check's reason, by the check's name."""
    return {name: c["reason"] for name, c in checks(cell).items() if c["status"] == "failed"}


def write_files(folder, files):
    """Write files into a folder. None removes a file, and text that starts with + is appended."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            path.unlink()
        elif text.startswith("+"):
            path.write_text(path.read_text() + text[1:] + "\n")
        else:
            path.write_text(text)


def tiny_source(folder, changes=None):
    """Copy the tiny library's source, with a random file so that no earlier run has built it."""
    shutil.copytree(TINY / "source", folder, ignore=shutil.ignore_patterns("__pycache__"))
    write_files(folder, {"tiny/unique.txt": uuid.uuid4().hex, **(changes or {})})
    return folder


@dataclass
class Workspace:
    """A user's project folder, which starts with the tiny library's recipe."""

    folder: Path
    env: dict = field(default_factory=dict)
    python: tuple = (sys.executable,)

    def __post_init__(self):
        shutil.copytree(TINY / "recipe", self.folder / "docker" / "libraries" / "tiny")
        self.env.setdefault("KMATRIX_CACHE", str(self.folder / "store"))

    @property
    def lock(self):
        return json.loads((self.folder / "matrix.lock").read_text())

    def matrix(self, pins, bases, library="tiny", **more):
        """Write matrix.yaml with one library. `more` adds top-level keys."""
        content = {"version": 1, "bases": bases, "libraries": {library: {"pins": pins}}, **more}
        (self.folder / "matrix.yaml").write_text(yaml.safe_dump(content, sort_keys=False))

    def source(self, name, changes=None):
        """Add a copy of the tiny library with these changes, and return a pin of it."""
        tiny_source(self.folder / "sources" / name, changes)
        return {"path": f"sources/{name}"}

    def start(self, *arguments, **options):
        """Start kmatrix, and return its process."""
        env = {k: v for k, v in os.environ.items() if k != "KMATRIX_PACKAGES_ONLY"}
        env |= {"PYTHONPATH": str(ROOT / "tools"), **self.env}
        command = [*self.python, "-m", "kmatrix", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=env, text=True, **options)

    def run(self, *arguments):
        """Run kmatrix to its end. Whatever its exit status, it must print no traceback."""
        with self.start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
            try:
                out, err = child.communicate(timeout=3000)
            finally:
                child.kill()
        print(err)  # pytest shows this when the test fails
        assert "Traceback (most recent call last)" not in err
        return Ran(child.returncode, out, err)

    def build(self, *arguments):
        return self.run("build", "--json", *arguments)
