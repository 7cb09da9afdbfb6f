"""Build the layers of a cell's image on the daemon."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from kmatrix.images import probe
from kmatrix.images.bases import BaseBuilder, FinishedBase, shared_tags
from kmatrix.images.engine import EngineImage
from kmatrix.images.kernel_cache import KernelCacheBuilder
from kmatrix.images.labels import FINGERPRINT, library_labels, stack_labels
from kmatrix.images.layers import ImageLayer, Stage
from kmatrix.images.library_layers import KernelCacheLayer, LibraryLayer
from kmatrix.images.lookup import find_layer
from kmatrix.images.resolved import ResolvedCell
from kmatrix.images.stack_layers import PackagesLayer, SettingsLayer
from kmatrix.images.wheel_builder import WheelBuilder
from kmatrix.sources import Fetcher
from kmatrix.sources.wheels import Wheel
from kmatrix.store import digest, file_digest


class CellBuilder:
    """Builds one cell's wheels, and then its image from them.

    Attributes:
        base: The image that the libraries go on. That of a stack holds its engine.
    """

    def __init__(
        self,
        resolved: ResolvedCell,
        bases: BaseBuilder,
        fetcher: Fetcher,
        fetch_wheel: Callable[[str], None],
    ) -> None:
        self._resolved = resolved
        self._stages = bases.stages
        self._activity = bases.activity
        self.base = (
            EngineImage(bases, resolved.base_packages, resolved.engine_layer, fetcher)
            if resolved.engine_layer
            else FinishedBase(bases, resolved.base_packages)
        )
        self._kernels = KernelCacheBuilder(bases.stages, resolved.cell.base.archs, bases.activity)
        self._wheel_builders = [
            WheelBuilder(layer, self.base, bases.stages, fetcher, bases.activity, fetch_wheel)
            for layer in resolved.library_layers
        ]

    def source_notes(self) -> list[str]:
        """Fetch the libraries' sources, and return what is worth telling the user about them."""
        mount = self._stages.cache_mount
        with ThreadPoolExecutor(1) as pool:
            # The mount is filled meanwhile, unless a bad source would then wait for a whole base.
            # An error in that thread is met again by the first stage that needs the base.
            if mount and any(map(self._stages.daemon.image, shared_tags(self._resolved))):
                pool.submit(lambda: mount.prepare(self.base.tag))
            trees = [builder.tree for builder in self._wheel_builders]
        return [note for tree in trees if tree for note in tree.notes]

    def wheels(self) -> list[Path]:
        """Return each library's wheel, after building or fetching those that the store lacks."""
        # A later layer that cannot be built is found out before anything is.
        for layer in self._resolved.layers:
            if isinstance(layer, KernelCacheLayer):
                self._kernels.check(layer)
        return self.library_wheels()

    def library_wheels(self) -> list[Path]:
        """Return the same as `wheels`, also on a host that could not finish the image."""
        return [builder.wheel() for builder in self._wheel_builders]

    def image(self, wheels: Sequence[Path], tag: str) -> None:
        """Build the cell's image under `tag`, from the result of `wheels`."""
        self._build(self._resolved.layers, self._by_layer(wheels), tag)

    def below_last_library(self, wheels: Sequence[Path]) -> str:
        """Return the tag of the image that the last library is installed on, after building it."""
        layers = self._resolved.layers
        last = layers.index(self._resolved.library_layers[-1])
        return self._provide(layers[:last], self._by_layer(wheels))

    def _by_layer(self, wheels: Sequence[Path]) -> dict[str, Wheel]:
        pairs = zip(self._resolved.library_layers, wheels, strict=True)
        return {layer.key: Wheel.read(path) for layer, path in pairs}

    def _build(self, layers: Sequence[ImageLayer], wheels: Mapping[str, Wheel], tag: str) -> None:
        """Build the last of `layers` under `tag`. `wheels` goes by the key of a library's layer."""
        *below, top = layers
        parent = self._provide(below, wheels)
        if isinstance(top, KernelCacheLayer):
            self._kernels.build(top, parent, tag)
        elif isinstance(top, PackagesLayer):
            self._run(top, parent, tag, {FINGERPRINT: top.key})
        elif isinstance(top, SettingsLayer):
            inventory = probe.inventory(self._stages, parent, self._activity)
            labels = stack_labels(top, self._resolved, list(wheels.values()), inventory)
            self._run(top, parent, tag, labels)
        else:
            assert isinstance(top, LibraryLayer)
            install = self._install_in_stack if self._resolved.engine else self._install
            install(top, wheels[top.key], parent, tag)

    def _run(self, layer: ImageLayer, parent: str, tag: str, labels: Mapping[str, str]) -> None:
        """Build a layer that needs no files but its job's."""
        with self._stages.context() as context:
            self._stages.run(layer.stage, parent, context, self._activity, tag=tag, labels=labels)

    def _provide(self, layers: Sequence[ImageLayer], wheels: Mapping[str, Wheel]) -> str:
        """Return the tag of the image with these layers, after building it if it is missing."""
        if all(layer.is_shared for layer in layers):
            return self.base.tag
        tag = layers[-1].tag
        with self._stages.store.lock("cold", tag):
            if not find_layer(self._stages.daemon, layers[-1]):
                self._build(layers, wheels, tag)
        return tag

    def _install(self, layer: LibraryLayer, wheel: Wheel, parent: str, tag: str) -> None:
        """Build a library's layer: its wheel, and the wheels that the base lacks for it."""
        inventory = self.base.inventory
        requirements = [*wheel.requires, *layer.extra_requirements]
        added = self.base.missing_wheels(requirements, layer.packages)
        stage = self._with_inputs_hash(layer, parent, added)
        labels = library_labels(layer, self._resolved.root, wheel, inventory)
        with self._stages.context() as context:
            context.add_recipe(layer.pinned.recipe)
            context.add_wheels([*added, wheel.path])
            context.write("job/build.json", layer.build_json(wheel, inventory.versions))
            self._stages.run(stage, parent, context, self._activity, tag=tag, labels=labels)

    def _install_in_stack(self, layer: LibraryLayer, wheel: Wheel, parent: str, tag: str) -> None:
        """Build the layer of a stack's library, whose requirements are in the layers below."""
        stage, labels = self._with_inputs_hash(layer, parent, []), {FINGERPRINT: layer.key}
        with self._stages.context() as context:
            context.add_recipe(layer.pinned.recipe)
            context.add_files("wheels", [wheel.path])
            self._stages.run(stage, parent, context, self._activity, tag=tag, labels=labels)

    def _with_inputs_hash(self, layer: LibraryLayer, parent: str, added: Sequence[Path]) -> Stage:
        """Return a layer's stage with a hash of all but its wheel, for warm.sh to key a cache on.

        The parent counts by its content and not by its key, since apt's packages are not locked.
        """
        parent_config = self._stages.config_digest(self._stages.daemon.require(parent))
        wheels = sorted(map(file_digest, added))
        recipe = layer.pinned.recipe
        inputs = [parent_config, layer.stage.env, wheels, layer.base.archs, recipe.build_hashes]
        variables = {**layer.stage.variables, "KMATRIX_INPUTS": digest(inputs)[:24]}
        return replace(layer.stage, variables=variables)
