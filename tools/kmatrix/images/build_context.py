"""The folder that a stage of our Dockerfile is built from. The stage mounts it at /kmatrix."""

import shlex
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from packaging.utils import parse_wheel_filename

from kmatrix.images.layers import Stage
from kmatrix.matrix.recipe import Recipe
from kmatrix.resources import Files, list_files, shipped
from kmatrix.sources import folder
from kmatrix.store import Store

_PIP_MAIN = "import runpy\nrunpy.run_module('pip', run_name='__main__', alter_sys=True)\n"


@dataclass(frozen=True)
class BuildContext:
    """A build context that is being filled. Names are relative to its folder."""

    path: Path

    @classmethod
    def create(cls, path: Path, store: Store) -> "BuildContext":
        """Start a context at `path` with what every stage needs: our scripts, and a pip."""
        context = cls(path)
        context.add_scripts("steps", shipped("steps"))
        context.add_files(".", [_pip_zipapp(store)])
        return context

    def write(self, name: str, text: str) -> None:
        """Write a text file, and make the folders above it."""
        target = self.path / name
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, encoding="utf-8")

    def write_lines(self, name: str, lines: Iterable[str]) -> None:
        """Write a text file with one item on each line."""
        self.write(name, "".join(f"{line}\n" for line in lines))

    def add_scripts(self, name: str, files: Files) -> None:
        """Write files into a folder as executables, whatever an installer did to their modes."""
        for relative, content in files.items():
            target = self.path / name / relative
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
            target.chmod(0o755)

    def add_files(self, name: str, files: Iterable[Path]) -> None:
        """Copy files into a folder, under their own names."""
        for file in files:
            folder.copy(file.parent, [file.name], self.path / name)

    def add_recipe(self, recipe: Recipe) -> None:
        """Add the files of a recipe that a build may use, which leaves out its checks."""
        self.add_scripts("recipe", recipe.build_files)

    def add_wheels(self, wheels: Sequence[Path]) -> None:
        """Add the wheels that an offline stage installs, and the list of them that pip is given."""
        self.add_files("wheels", wheels)
        parsed = (parse_wheel_filename(wheel.name) for wheel in wheels)
        self.write_lines("job/wheels.txt", (f"{name}=={version}" for name, version, *_ in parsed))

    def write_job(self, stage: Stage, *, threads: int = 1, shared_by: int | None = None) -> None:
        """Write a stage's job files, and its variables as job/env.sh.

        A stage that compiles runs `threads` compilers at once. Give `shared_by` instead for a
        machine of unknown size: it then divides its own resources among that many builds.
        """
        for name, lines in stage.job.items():
            self.write_lines(f"job/{name}", lines)
        variables = {"KMATRIX_KEY": stage.key, **stage.variables}
        script = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        if stage.compiles and shared_by:
            script += [f"KMATRIX_AT_ONCE={shared_by}", ". /kmatrix/steps/threads.sh"]
        elif stage.compiles:
            script.append(f"export KMATRIX_JOBS={threads}")
        self.write_lines("job/env.sh", script)


def _pip_zipapp(store: Store) -> Path:
    """Return our own pip packed as one file, for images that have none or a very old one."""
    pip = distribution("pip")

    def pack(staged: Path) -> None:
        with zipfile.ZipFile(staged / "pip.pyz", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("__main__.py", _PIP_MAIN)
            for name, path in list_files(Path(str(pip.locate_file("pip")))).items():
                archive.writestr(f"pip/{name}", path.read_bytes())

    return store.ensure("tools", f"pip-{pip.version}", pack) / "pip.pyz"
