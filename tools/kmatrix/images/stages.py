"""What every build needs: the daemon, the store, and a context for our Dockerfile."""

import shlex
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import distribution
from pathlib import Path

from kmatrix.daemon import Build, Daemon, Image
from kmatrix.errors import BuildError
from kmatrix.host.log import Activity
from kmatrix.images import network
from kmatrix.images.buildx import BuildxBuilder
from kmatrix.matrix import dockerfile
from kmatrix.resources import DOCKER, list_files
from kmatrix.sources import folder
from kmatrix.store import Store, digest

BASES = "kmatrix-base"
_SCRIPTS = {"system": "online.sh system.sh", "base": "online.sh base.sh"}
_SCRIPTS |= {"resolved": "online.sh resolve.sh", "wheel": "wheel.sh", "image": "image.sh"}
_SCRIPTS |= {"warm": "warm.sh", "suites": "online.sh suites.sh"}


@dataclass(frozen=True)
class Stage:
    """One target of the Dockerfile, on one parent image."""

    target: str
    key: str
    doing: str  # for people: "building the wheel"
    parent: str
    variables: Mapping[str, str] = field(default_factory=dict)  # for the step's script alone
    env: Mapping[str, str] = field(default_factory=dict)  # kept in the image
    path: Sequence[str] = ()
    index: str | None = None

    @property
    def online(self) -> bool:
        return _SCRIPTS[self.target].startswith("online")

    def script(self, at_once: int | None = None) -> list[str]:
        """job/env.sh. With `at_once`, the machine that builds counts its own threads."""
        variables = {"KMATRIX_KEY": self.key, **self.variables}
        lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        if at_once and "KMATRIX_JOBS" in variables:
            lines += [f"KMATRIX_AT_ONCE={at_once}", ". /kmatrix/steps/threads.sh"]
        return lines


@dataclass(frozen=True)
class BuildContext:
    path: Path

    def write(self, name: str, text: str) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text, encoding="utf-8")

    def write_lines(self, name: str, lines: Iterable[str]) -> None:
        self.write(name, "".join(f"{line}\n" for line in lines))

    def add_scripts(self, name: str, files: Mapping[str, Path]) -> None:
        """Executable, whatever an installer or a checkout did to their modes."""
        for relative, source in files.items():
            (target := self.path / name / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            target.chmod(0o755)

    def add_files(self, name: str, files: Iterable[Path]) -> None:
        for file in files:
            folder.copy(file.parent, [file.name], self.path / name)


@dataclass(frozen=True)
class StageRunner:
    daemon: Daemon
    store: Store
    packages_only: bool
    threads: int = 1  # of one build
    builder: BuildxBuilder | None = None  # compiles the wheels, if the daemon is not to

    def log_path(self, name: str) -> Path:
        return self.store.folder("logs") / f"{name}.log"

    def track_tag(self, tag: str) -> None:
        """Remember a tag as made through this store, so that `clean` removes it."""
        name = f"{digest(tag)[:24]}.json"
        if not self.store.path("tags", name).exists():
            self.store.write_json("tags", name, value=tag)

    @contextmanager
    def context(self) -> Iterator[BuildContext]:
        # BuildKit trusts sizes and times in a folder whose name it has seen, so each is new.
        with self.store.scratch() as scratch:
            context = BuildContext(scratch / f"kmatrix-{scratch.name}")
            context.add_scripts("steps", list_files(DOCKER / "steps"))
            context.add_files(".", [self._lent_pip()])
            context.write("Dockerfile", dockerfile.render({}))
            yield context

    def run(
        self,
        step: Stage,
        context: BuildContext,
        activity: Activity,
        *,
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
        output: Path | None = None,
    ) -> None:
        parent = self.daemon.require(step.parent)
        context.write("Dockerfile", dockerfile.render(step.env, step.path))
        builder = self.builder if step.target == "wheel" else None
        context.write_lines("job/env.sh", step.script(builder.at_once if builder else None))
        name = self._shared(builder, parent, activity) if builder else step.parent
        arguments = {"PARENT": name, "PARENT_USER": parent.user}
        build = Build(context.path, parent.cpu, step.target, None, arguments, labels or {})
        build = replace(build, online=step.online, tag=tag, output=output)
        if builder:
            build = replace(build, builder=builder.name)
            step = replace(step, doing=f"{step.doing} on {builder.name}")
        if step.online:
            build = replace(build, secret=network.write(context.path.parent, step.index))
        try:
            self.build(build, step.doing, f"{step.target}-{step.key}", activity)
        except BuildError as error:
            error.shell = self._keep_for_a_shell(step, context)
            raise

    def _shared(self, builder: BuildxBuilder, image: Image, activity: Activity) -> str:
        config = self.config_digest(image)
        path = self.log_path(f"push-{config[7:19]}-{digest(activity.name)[:6]}")
        with activity.logged(f"sharing its base through {builder.repository.name}", path) as log:
            return builder.share(self.daemon, image, config, self.store, log.write)

    def build(self, build: Build, doing: str, name: str, activity: Activity) -> None:
        if build.tag:
            self.track_tag(build.tag)
        try:
            with activity.logged(doing, self.log_path(name)) as log:
                config = build.run(log)
        except BuildError as error:
            error.message = f"{doing} failed: {error.message}"
            raise
        if config and build.tag:
            self.note_config(self.daemon.require(build.tag), config)

    def config_digest(self, image: Image) -> str:
        if image.is_config:
            return image.id
        known = self.store.read_json("configs", f"{image.id[7:]}.json")
        return str(known or self.note_config(image, self.daemon.config_digest(image)))

    def note_config(self, image: Image, config: str) -> str:
        self.store.write_json("configs", f"{image.id[7:]}.json", value=config)
        return config

    def _keep_for_a_shell(self, step: Stage, context: BuildContext) -> str:
        """The command that opens a shell where the step failed, with the step one command away."""
        kept = self.store.folder("failed") / f"{step.target}-{step.key}"
        shutil.rmtree(kept, ignore_errors=True)
        context.write("again.sh", f"exec sh /kmatrix/steps/{_SCRIPTS[step.target]}\n")
        context.path.rename(kept)
        command = ["docker", "run", "--rm", "-it", "--user=0"]
        command += [
            f"--network={'host' if step.online else 'none'}",
            f"--volume={kept}:/kmatrix:ro",
        ]
        command += [f"--env={name}={value}" for name, value in step.env.items()]
        command += ["--entrypoint=bash", step.parent]
        return f"{shlex.join(command)}  # then: sh /kmatrix/again.sh"

    def _lent_pip(self) -> Path:
        """Our own pip as one file, for images that have none or a very old one."""
        pip = distribution("pip")

        def pack(staged: Path) -> None:
            with zipfile.ZipFile(staged / "pip.pyz", "w", zipfile.ZIP_DEFLATED) as archive:
                main = (
                    "import runpy\nrunpy.run_module('pip', run_name='__main__', alter_sys=True)\n"
                )
                archive.writestr("__main__.py", main)
                for name, path in list_files(Path(str(pip.locate_file("pip")))).items():
                    archive.writestr(f"pip/{name}", path.read_bytes())

        return self.store.ensure("tools", f"pip-{pip.version}", pack) / "pip.pyz"
