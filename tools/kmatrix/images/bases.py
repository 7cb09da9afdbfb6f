"""A root with the matrix's apt, env, pip and run on top. Cells share these images."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.host.log import Activity
from kmatrix.images.origin import Root
from kmatrix.images.roots import tag_of
from kmatrix.images.stages import BASES, Stage, StageRunner
from kmatrix.matrix import keys
from kmatrix.matrix.schema import Base
from kmatrix.once import Once
from kmatrix.store import digest


def system_tag(base: Base, root: str) -> str:
    return f"{BASES}:system-{keys.system_key(base, root)}"


def base_tag(base: Base, root: str, packages: Sequence[str]) -> str:
    return f"{BASES}:base-{keys.base_key(base, root, packages)}"


def finished_tags(base: Base, root: Root, packages: Sequence[str]) -> list[str]:
    """Where a finished base may be. One with no pip and no run is an earlier stage."""
    own = base_tag(base, root.identity, packages)
    if base.pip or base.commands:
        return [own]
    has_system = base.apt or base.env or base.path
    return [own, system_tag(base, root.identity) if has_system else tag_of(base, root)]


@dataclass(frozen=True)
class BaseBuilder:
    stages: StageRunner
    base: Base
    root: str  # its identity
    provide_root: Callable[[], str]
    activity: Activity
    once: Once
    adopt: Callable[[str, str], bool]  # if a base with this key is published, give it this tag

    def system(self) -> str:
        """The image that the base's pip packages are resolved in."""
        base = self.base
        if not (base.apt or base.pip or base.all_env or base.all_path):
            return self.provide_root()

        def build(tag: str) -> None:
            key = keys.system_key(base, self.root)
            extended = {"KMATRIX_EXTENDED": str(int(bool(base.apt or base.pip)))}
            doing = "installing the base's apt packages" if base.apt else "preparing the base"
            target = "suites" if base.apt_suites else "system"
            root = self.provide_root()
            step = Stage(target, key, doing, root, extended, base.all_env, base.all_path)
            with self.stages.context() as context:
                context.write_lines("job/apt.txt", base.apt)
                if base.apt_suites:
                    context.write_lines("job/suites.txt", base.apt_suites)
                self.stages.run(step, context, self.activity, tag=tag)

        return self._shared(system_tag(base, self.root), build)

    def finished(self, packages: Sequence[str]) -> str:
        base, tag = self.base, base_tag(self.base, self.root, packages)
        key = keys.base_key(base, self.root, packages)

        def adopt() -> bool:
            with self.stages.store.lock("image", tag):
                return self.adopt(key, tag)

        if self.once(("adopted", tag), adopt):
            return tag
        if not (base.pip or base.commands):
            return self.system()

        def build(tag: str) -> None:
            doing = (
                "installing the base's pip packages" if base.pip else "running the base's commands"
            )
            step = Stage("base", key, doing, self.system(), index=base.index)
            with self.stages.context() as context:
                context.write_lines("job/requirements.txt", base.pip)
                context.write_lines("job/constraints.txt", _versions(packages))
                for number, command in enumerate(base.commands):
                    context.write(f"job/run/{number:04}", command + "\n")
                self.stages.run(step, context, self.activity, tag=tag)

        return self._shared(tag, build)

    def _shared(self, tag: str, build: Callable[[str], None]) -> str:
        def unless_there() -> str:
            with self.stages.store.lock("image", tag):
                if not self.stages.daemon.image(tag):
                    build(tag)
            return tag

        if self.once.is_running(tag):
            self.activity.step("waiting for its base")
        return self.once(tag, unless_there)

    def resolve(self, parent: str, requirements: Sequence[str]) -> list[str]:
        """What pip would add to `parent` today, as NAME==VERSION."""
        with self.stages.store.scratch() as output:
            self._ask_pip(parent, requirements, (), output, download=False)
            return sorted((output / "packages.txt").read_text().splitlines(), key=str.lower)

    def wheels(self, parent: str, requirements: Sequence[str], locked: Sequence[str]) -> list[Path]:
        """The wheels that `parent` lacks for these requirements, for a build with no network."""
        if not requirements:
            return []

        def fill(staged: Path) -> None:
            self._ask_pip(parent, requirements, locked, staged, download=True)

        key = digest([parent, requirements, locked])[:24]
        return sorted(self.stages.store.ensure("requirements", key, fill).glob("*.whl"))

    def _ask_pip(
        self,
        parent: str,
        requirements: Sequence[str],
        locked: Sequence[str],
        output: Path,
        *,
        download: bool,
    ) -> None:
        # The answer changes with the index, so BuildKit must not give an earlier one.
        variables = {"KMATRIX_DOWNLOAD": str(int(download)), "KMATRIX_NONCE": os.urandom(8).hex()}
        key, doing = (
            digest([parent, requirements])[:12],
            f"resolving {', '.join(requirements)[:60]}",
        )
        step = Stage("resolved", key, doing, parent, variables, index=self.base.index)
        with self.stages.context() as context:
            context.write_lines("job/requirements.txt", requirements)
            context.write_lines("job/constraints.txt", _versions(locked))
            self.stages.run(step, context, self.activity, output=output)


def _versions(packages: Sequence[str]) -> list[str]:
    return [package for package in packages if " @ " not in package]
