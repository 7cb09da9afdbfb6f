"""A cell's wheel, and its image: the base with that wheel and its requirements."""

import json
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.utils import parse_wheel_filename

from kmatrix.errors import BuildError
from kmatrix.images import probe
from kmatrix.images.bases import BaseBuilder
from kmatrix.images.inventory import Inventory
from kmatrix.images.kernel_cache import KernelCacheLayer
from kmatrix.images.labels import labels
from kmatrix.images.merge_wheels import merge_wheels
from kmatrix.images.resolved import ResolvedCell, ResolvedLibrary
from kmatrix.images.reused_dirs import ReusedDirs
from kmatrix.images.stages import BASES, BuildContext, Stage
from kmatrix.once import slow_property
from kmatrix.resources import list_files
from kmatrix.sources import Fetcher, Tree
from kmatrix.sources.fetcher import is_prebuilt
from kmatrix.sources.wheels import Wheel, best_wheel
from kmatrix.store import digest, file_digest


@dataclass(frozen=True)
class CellBuilder:
    plan: ResolvedCell
    bases: BaseBuilder
    fetcher: Fetcher

    @property
    def library(self) -> ResolvedLibrary:
        (library,) = self.plan.libraries  # the image's build.json describes one library
        return library

    @slow_property
    def base(self) -> str:
        return self.bases.finished(self.plan.base_packages)

    @slow_property
    def inventory(self) -> Inventory:
        return probe.inventory(self.bases.stages, self.base, self.bases.activity)

    @slow_property
    def tree(self) -> Tree | None:
        """None where the source is a wheel already."""
        if is_prebuilt(self.library.entry) and not self.library.pinned.source.patches:
            return None
        self.bases.activity.step(f"fetching {self.library.pinned.source.label}")
        return self.fetcher.tree(self.library.pinned.source, self.library.entry)

    def wheel(self) -> Path:
        store = self.bases.stages.store
        if self.library.pinned.pin.warm:
            self._warm.gpus()  # a host with none finds out before anything is built
        if (kept := store.path("wheels", self.plan.wheel_keys[0])).is_dir():
            return next(kept.glob("*.whl"))
        if not self.tree:
            return self.fetcher.file(self.library.pinned.source, self.library.entry, self._suited())
        carried = ReusedDirs(self.plan, self.library, self.tree, store)
        made = store.ensure("wheels", self.plan.wheel_keys[0], partial(self._make_wheel, carried))
        carried.remember(wheel := next(made.glob("*.whl")))
        return wheel

    def _make_wheel(self, carried: ReusedDirs, output: Path) -> None:
        if carried.earlier:
            # Only a build of the whole source may say that the source does not build.
            with suppress(BuildError, ValueError), self.bases.stages.store.scratch() as rest:
                self._compile(rest, carried.copy_the_rest)
                wheel = next(rest.glob("*.whl"))
                merge_wheels(wheel, carried.earlier, whole := rest / "whole")
                whole.rename(output / wheel.name)
                return
        self._compile(output)

    def image(self, wheel: Wheel, tag: str) -> None:
        stages = self.bases.stages
        if not self.library.pinned.pin.warm:
            return self._cold(wheel, tag)
        cold = f"{BASES}:cold-{self.plan.cold_fingerprint}"
        with stages.store.lock("cold", cold):
            if not stages.daemon.image(cold):
                self._cold(wheel, cold)
        return self._warm.build(cold, tag)

    @property
    def _warm(self) -> KernelCacheLayer:
        return KernelCacheLayer(
            self.bases.stages, self.plan, self.library.pinned, self.bases.activity
        )

    def _cold(self, wheel: Wheel, tag: str) -> None:
        cell, stages = self.plan.cell, self.bases.stages
        spec = self.library.pinned.recipe.spec
        env = {
            k: v for k, v in spec.env.items() if k not in cell.base.all_env
        } | self.library.pinned.pin.env
        # With several archs the library must ask the GPU: given a list, AITER takes the last.
        if spec.arch_variable and len(cell.base.archs) == 1:
            env.setdefault(spec.arch_variable, cell.base.archs[0])
        requires = [*wheel.requires, *spec.requires, *self.library.pinned.pin.pip]
        facts = {
            "format": 1,
            "fingerprint": self.plan.cold_fingerprint,
            "archs": cell.base.archs,
            "toolchain": cell.base.toolchain,
            "distribution": wheel.name,
            "version": wheel.version,
            "prebuild": self.library.pinned.pin.prebuild_modules
            or self.library.pinned.pin.prebuild,
            "requires": requires,
            "base": self.inventory.versions,
            "files": wheel.files,
        }
        step = self._step("image", self.plan.cold_fingerprint, "building the image", env)
        added = self._wheels_for(requires)
        inputs = {"KMATRIX_INPUTS": self._inputs(env, added)}
        inputs |= {"KMATRIX_WARM_EARLY": "1"} if spec.warm_early else {}
        step = replace(step, variables={**step.variables, **inputs})
        with stages.context() as context:
            self._fill(context, [*added, wheel.path])
            context.write("job/build.json", json.dumps(facts, sort_keys=True))
            described = labels(self.plan, wheel, self.inventory)
            stages.run(step, context, self.bases.activity, tag=tag, labels=described)

    def _inputs(self, env: dict[str, str], added: list[Path]) -> str:
        """All but the library's own wheel. The base counts by its bytes, since apt floats."""
        cell, stages = self.plan.cell, self.bases.stages
        base = stages.config_digest(stages.daemon.require(self.base))
        wheels = sorted(map(file_digest, added))
        return digest([base, env, wheels, cell.base.archs, self.library.pinned.recipe.build_files])[
            :24
        ]

    def _compile(self, output: Path, copy_source: Callable[[Path], None] | None = None) -> None:
        cell, stages, tree = self.plan.cell, self.bases.stages, self.tree
        assert tree
        spec = self.library.pinned.recipe.spec
        env = {spec.arch_variable: ";".join(cell.base.archs)} if spec.arch_variable else {}
        step = self._step(
            "wheel",
            self.plan.wheel_keys[0],
            "building the wheel",
            env | self.library.pinned.pin.env,
        )
        wanted = [
            *_build_requirements(tree.path),
            *spec.build_requires,
            *self.library.pinned.pin.pip,
        ]
        if self.library.pinned.pin.prebuild and spec.prebuild_requirements:
            wanted += _listed_requirements(tree.path / spec.prebuild_requirements)
        with stages.context() as context:
            self._fill(context, self._wheels_for(wanted))
            (copy_source or tree.copy_to)(context.path / "src")
            stages.run(step, context, self.bases.activity, output=output)

    def _step(self, target: str, key: str, doing: str, env: dict[str, str]) -> Stage:
        cell, source = self.plan.cell, self.library.entry
        variables = {
            "KMATRIX_OWNS": " ".join(self.library.pinned.recipe.modules),
            "KMATRIX_ARCHS": " ".join(cell.base.archs),
            "KMATRIX_ARCH": cell.base.archs[0],
            "KMATRIX_PREBUILD": str(int(bool(self.library.pinned.pin.prebuild))),
            "KMATRIX_PREBUILD_MODULES": " ".join(self.library.pinned.pin.prebuild_modules),
            "KMATRIX_JOBS": str(self.bases.stages.threads),
            "KMATRIX_COMMIT": source.get("commit", ""),
            "KMATRIX_DESCRIBE": source.get("describe", ""),
        }
        return Stage(target, key, doing, self.base, variables, env)

    def _wheels_for(self, requirements: list[str]) -> list[Path]:
        locked = self.library.packages
        lacking = self.inventory.lacking([*requirements, *locked])
        return self.bases.wheels(self.base, lacking, locked)

    def _fill(self, context: BuildContext, wheels: list[Path]) -> None:
        recipe = self.library.pinned.recipe
        files = list_files(recipe.folder)
        context.add_scripts("recipe", {name: files[name] for name in recipe.build_files})
        context.add_files("wheels", wheels)
        parsed = (parse_wheel_filename(wheel.name) for wheel in wheels)
        context.write_lines("job/wheels.txt", (f"{each[0]}=={each[1]}" for each in parsed))

    def _suited(self) -> str:
        names = [file["name"] for file in self.library.entry["files"]]
        facts, python = self.inventory.facts, self.inventory.python
        major, minor = map(int, python.split(".")[:2])
        machine, glibc = facts["markers"]["platform_machine"], facts["glibc"] or "2.0"
        if name := best_wheel(names, (major, minor), machine, int(glibc.split(".")[1])):
            return name
        base = f"Python {python} with glibc {glibc} on {machine}"
        message = f"no wheel of {self.library.pinned.source.label} suits {base}"
        raise BuildError(message, hint=f"there is {', '.join(names)}")


def _build_requirements(tree: Path) -> list[str]:
    """The build runs offline, so what the source asks for has to be there before it starts."""
    path = tree / "pyproject.toml"
    try:
        project = tomllib.loads(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise BuildError(f"the source's pyproject.toml is not TOML: {error}") from error
    return list(project.get("build-system", {}).get("requires", ()))


def _listed_requirements(path: Path) -> list[str]:
    """A requirements file's lines, less its comments. Its options are passed over later."""
    lines = path.read_text(errors="replace").splitlines() if path.is_file() else []
    return [line.partition(" #")[0].strip() for line in lines]
