"""Build the layers of a cell's image on the daemon."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kmatrix.images.bases import BaseBuilder, FinishedBase
from kmatrix.images.kernel_cache import KernelCacheBuilder
from kmatrix.images.labels import library_labels
from kmatrix.images.layers import ImageLayer
from kmatrix.images.library_layers import KernelCacheLayer, LibraryLayer
from kmatrix.images.lookup import find_layer
from kmatrix.images.resolved import ResolvedCell
from kmatrix.images.wheel_builder import WheelBuilder
from kmatrix.sources import Fetcher
from kmatrix.sources.wheels import Wheel
from kmatrix.store import digest, file_digest


class CellBuilder:
    """Builds one cell's wheels, and then its image from them."""

    def __init__(self, resolved: ResolvedCell, bases: BaseBuilder, fetcher: Fetcher) -> None:
        self._resolved = resolved
        self._stages = bases.stages
        self._activity = bases.activity
        self._base = FinishedBase(bases, resolved.base_packages)
        self._kernels = KernelCacheBuilder(bases.stages, resolved.cell.base.archs, bases.activity)
        self._wheel_builders = [
            WheelBuilder(layer, self._base, bases.stages, fetcher, bases.activity)
            for layer in resolved.library_layers
        ]

    def source_notes(self) -> list[str]:
        """Fetch the libraries' sources, and return what is worth telling the user about them."""
        trees = [builder.tree for builder in self._wheel_builders]
        return [note for tree in trees if tree for note in tree.notes]

    def wheels(self) -> list[Path]:
        """Return each library's wheel, after building or fetching those that the store lacks."""
        # A host that lacks the GPU for a later layer finds that out before anything is built.
        for layer in self._resolved.layers:
            if isinstance(layer, KernelCacheLayer):
                self._kernels.gpus_for(layer)
        return [builder.wheel() for builder in self._wheel_builders]

    def image(self, wheels: Sequence[Path], tag: str) -> None:
        """Build the cell's image under `tag`, from the result of `wheels`."""
        pairs = zip(self._resolved.library_layers, wheels, strict=True)
        by_layer = {layer.key: Wheel.read(path) for layer, path in pairs}
        self._build(self._resolved.layers, by_layer, tag)

    def _build(self, layers: Sequence[ImageLayer], wheels: Mapping[str, Wheel], tag: str) -> None:
        """Build the last of `layers` under `tag`. `wheels` goes by the key of a library's layer."""
        *below, top = layers
        parent = self._provide(below, wheels)
        if isinstance(top, LibraryLayer):
            self._install(top, wheels[top.key], parent, tag)
        else:
            assert isinstance(top, KernelCacheLayer)
            self._kernels.build(top, parent, tag)

    def _provide(self, layers: Sequence[ImageLayer], wheels: Mapping[str, Wheel]) -> str:
        """Return the tag of the image with these layers, after building it if it is missing."""
        if not any(isinstance(layer, LibraryLayer) for layer in layers):
            return self._base.tag
        tag = layers[-1].tag
        with self._stages.store.lock("cold", tag):
            if not find_layer(self._stages.daemon, layers[-1]):
                self._build(layers, wheels, tag)
        return tag

    def _install(self, layer: LibraryLayer, wheel: Wheel, parent: str, tag: str) -> None:
        """Build a library's layer: its wheel, and the wheels that the base lacks for it."""
        inventory = self._base.inventory
        requirements = [*wheel.requires, *layer.extra_requirements]
        added = self._base.missing_wheels(requirements, layer.packages)
        inputs = self._inputs_hash(layer, parent, added)
        stage = replace(layer.stage, variables={**layer.stage.variables, "KMATRIX_INPUTS": inputs})
        labels = library_labels(layer, self._resolved.root, wheel, inventory)
        with self._stages.context() as context:
            context.add_recipe(layer.pinned.recipe)
            context.add_wheels([*added, wheel.path])
            context.write("job/build.json", layer.build_json(wheel, inventory.versions))
            self._stages.run(stage, parent, context, self._activity, tag=tag, labels=labels)

    def _inputs_hash(self, layer: LibraryLayer, parent: str, added: Sequence[Path]) -> str:
        """Hash all that goes into a layer but its library's wheel, for warm.sh to key a cache on.

        The parent counts by its content and not by its key, since apt's packages are not locked.
        """
        parent_config = self._stages.config_digest(self._stages.daemon.require(parent))
        wheels = sorted(map(file_digest, added))
        recipe = layer.pinned.recipe
        inputs = [parent_config, layer.stage.env, wheels, layer.base.archs, recipe.build_hashes]
        return digest(inputs)[:24]
