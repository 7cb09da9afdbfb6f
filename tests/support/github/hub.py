"""Give a job what GitHub does: the repository, and `gh` with its issues and pull requests."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.git import Repo
from tests.support.workspace import ROOT


@dataclass
class Hub:
    """A git repository, and a folder of programs for a job's PATH: gh, kmatrix and python3."""

    folder: Path

    def __post_init__(self):
        self.repo = Repo(self.folder / "origin")
        self.save({"threads": [], "writes": []})
        python = shlex.quote(sys.executable)
        programs = {
            "gh": f"{python} {shlex.quote(str(Path(__file__).with_name('gh.py')))}",
            "kmatrix": f"env PYTHONPATH={shlex.quote(str(ROOT / 'tools'))} {python} -m kmatrix",
            "python3": python,
        }
        (self.folder / "bin").mkdir()
        for name, command in programs.items():
            (self.folder / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.folder / "bin" / name).chmod(0o755)

    def env(self, path=os.environ["PATH"]):
        """Return the variables that put those programs in front of `path`."""
        return {"PATH": f"{self.folder / 'bin'}:{path}", "GH_STATE": str(self.folder / "gh.json")}

    def save(self, state):
        (self.folder / "gh.json").write_text(json.dumps(state))

    @property
    def state(self):
        return json.loads((self.folder / "gh.json").read_text())

    def open(self):
        """Return the open issues and pull requests."""
        return [thread for thread in self.state["threads"] if thread["state"] == "open"]

    def check_out(self, folder, branch="main", depth=1):
        """Clone the repository, as actions/checkout does."""
        command = ["git", "clone", "--quiet", f"--depth={depth}", f"--branch={branch}"]
        subprocess.run([*command, self.repo.path.as_uri(), folder], check=True)
