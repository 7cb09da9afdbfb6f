"""Make real repositories with the git command."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.workspace import write_files

_SETTINGS = ("user.name=kmatrix tests", "user.email=tests@example.invalid", "commit.gpgsign=false")


@dataclass
class Repo:
    """A new git repository whose branch is `main`."""

    path: Path

    def __post_init__(self):
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("config", "uploadpack.allowFilter", "true")

    def git(self, *arguments, stdin=None):
        """Run git here, and return its output."""
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        done = subprocess.run(
            ["git", *settings, *arguments],
            cwd=self.path,
            input=stdin,
            text=True,
            capture_output=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, files=None, tag=None):
        """Commit these files, given as for `write_files`, and return the commit's SHA."""
        write_files(self.path, files or {})
        self.git("add", "--all", "--force")
        self.git("commit", "--quiet", "--allow-empty", "--message", "change")
        if tag:
            self.git("tag", "--force", "--annotate", "--message", tag, tag)
        return self.git("rev-parse", "HEAD")

    def link(self, path, url, commit):
        """Stage a submodule."""
        self.git("config", "--file", ".gitmodules", f"submodule.{path}.path", path)
        self.git("config", "--file", ".gitmodules", f"submodule.{path}.url", url)
        (self.path / path).mkdir(parents=True, exist_ok=True)
        self.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
