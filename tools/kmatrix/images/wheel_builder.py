"""Get a library's wheel: from the store, by downloading it, or by compiling its source."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kmatrix.errors import BuildError
from kmatrix.host.log import Activity
from kmatrix.images.bases import FinishedBase
from kmatrix.images.inventory import Inventory
from kmatrix.images.library_layers import LibraryLayer
from kmatrix.images.merge_wheels import merge_wheels
from kmatrix.images.reused_dirs import ReusedDirs
from kmatrix.images.stages import StageRunner
from kmatrix.matrix.source import Entry, Source
from kmatrix.once import slow_property
from kmatrix.sources import Fetcher, Tree
from kmatrix.sources.wheels import best_wheel
from kmatrix.store import digest, file_digest


def fetch_tree(layer: LibraryLayer, fetcher: Fetcher, activity: Activity) -> Tree | None:
    """Return a library's source tree, or None if its source is a wheel already."""
    if layer.is_prebuilt:
        return None
    source = layer.pinned.source
    activity.step(f"fetching {source.label}")
    return fetcher.tree(source, layer.entry)


@dataclass(frozen=True)
class WheelBuilder:
    """Provides the wheel that one library layer installs."""

    layer: LibraryLayer
    base: FinishedBase
    stages: StageRunner
    fetcher: Fetcher
    activity: Activity
    fetch_wheel: Callable[[str], None]  # see `ReusedDirs`

    @slow_property
    def tree(self) -> Tree | None:
        """Return the library's source tree, or None if its source is a wheel already."""
        return fetch_tree(self.layer, self.fetcher, self.activity)

    def wheel(self) -> Path:
        """Return the wheel's path in the store, after building or fetching it if necessary."""
        layer, store = self.layer, self.stages.store
        key = layer.wheel_stage.key
        if stored := store.find("wheels", key):
            return _wheel_in(stored)
        if not self.tree:
            source = layer.pinned.source
            name = choose_prebuilt(source, layer.entry, self.base.inventory)
            return self.fetcher.file(source, layer.entry, name)
        reused = ReusedDirs(layer, self.tree, store, self.fetch_wheel)
        wheel = _wheel_in(store.ensure("wheels", key, partial(self._build, self.tree, reused)))
        reused.remember(wheel)
        return wheel

    def _build(self, tree: Tree, reused: ReusedDirs, output: Path) -> None:
        """Build the wheel into `output`, from only a part of the source where that will do."""
        if reused.earlier:
            # Only a build of the whole source may conclude that the source does not build.
            with suppress(BuildError, ValueError), self.stages.store.scratch() as scratch:
                self._compile(tree, reused.copy_the_rest, scratch)
                partial_wheel, merged = _wheel_in(scratch), scratch / "whole"
                merge_wheels(partial_wheel, reused.earlier, merged)
                merged.rename(output / partial_wheel.name)
                return
        self._compile(tree, tree.copy_to, output)

    def _compile(self, tree: Tree, copy_source: Callable[[Path], None], output: Path) -> None:
        """Run the recipe's build.sh on the files that `copy_source` puts in a folder."""
        layer, parent = self.layer, self.base.tag
        wheels = self.base.missing_wheels(layer.build_requirements(tree.path), layer.packages)
        # As for warm.sh, a hash of all but the source, for build.sh to key a cache on.
        stage, config = (
            layer.wheel_stage,
            self.stages.config_digest(self.stages.daemon.require(parent)),
        )
        inputs = [
            config,
            stage.env,
            sorted(map(file_digest, wheels)),
            layer.pinned.recipe.build_hashes,
        ]
        stage = replace(stage, variables={**stage.variables, "KMATRIX_INPUTS": digest(inputs)[:24]})
        with self.stages.context() as context:
            context.add_recipe(layer.pinned.recipe)
            context.add_wheels(wheels)
            copy_source(context.path / "src")
            self.stages.run(stage, parent, context, self.activity, output=output)


def choose_prebuilt(source: Source, entry: Entry, inventory: Inventory) -> str:
    """Return the name of the source's wheel that best suits an image's Python."""
    names = [file["name"] for file in entry["files"]]
    major, minor = map(int, inventory.python.split(".")[:2])
    machine = inventory.facts["markers"]["platform_machine"]
    glibc = inventory.facts["glibc"] or "2.0"
    if name := best_wheel(names, (major, minor), machine, int(glibc.split(".")[1])):
        return name
    base = f"Python {inventory.python} with glibc {glibc} on {machine}"
    raise BuildError(
        f"no wheel of {source.label} suits {base}", hint=f"there is {', '.join(names)}"
    )


def _wheel_in(folder: Path) -> Path:
    return next(folder.glob("*.whl"))
