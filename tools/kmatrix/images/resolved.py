"""A cell with every input resolved, which determines its layers and their keys."""

from dataclasses import dataclass
from functools import cached_property

from kmatrix.images.layers import ImageLayer, base_layers
from kmatrix.images.library_layers import KernelCacheLayer, LibraryLayer, ResolvedLibrary
from kmatrix.images.origin import Root
from kmatrix.matrix import keys
from kmatrix.matrix.cells import Cell

__all__ = ["ResolvedCell", "ResolvedLibrary"]


@dataclass(frozen=True)
class ResolvedCell:
    """A cell, with the root image, the packages and the sources that its declarations mean."""

    cell: Cell
    root: Root
    base_packages: tuple[str, ...]  # what the base's `pip` resolved to
    libraries: tuple[ResolvedLibrary, ...]

    @cached_property
    def base_key(self) -> str:
        """Return the key of the finished base. A base that adds no layer has one too."""
        return keys.base_key(self.cell.base, self.root.identity, self.base_packages)

    @cached_property
    def layers(self) -> tuple[ImageLayer, ...]:
        """Return the layers of the cell's image, from the root image upwards."""
        layers = base_layers(self.cell.base, self.root.identity, self.base_packages)
        layers.append(self._single_library_layer())
        for library in self.libraries:
            if library.pinned.pin.warm:
                layers.append(KernelCacheLayer.of(library, layers[-1].key))
        return tuple(layers)

    def _single_library_layer(self) -> LibraryLayer:
        """Return the layer of the cell's only library.

        This is the one place in `images` and `matrix` that allows just one. The Dockerfile's
        `image` stage writes a single build.json, and its key covers only one wheel on the base.
        """
        (library,) = self.libraries
        return LibraryLayer.of(library, self.cell.base, self.base_key)

    @property
    def library_layers(self) -> tuple[LibraryLayer, ...]:
        """Return the layers that install a library, in the order of `libraries`."""
        return tuple(layer for layer in self.layers if isinstance(layer, LibraryLayer))

    @property
    def wheel_keys(self) -> tuple[str, ...]:
        """Return the key of each library's wheel, in the order of `libraries`."""
        return tuple(layer.wheel_stage.key for layer in self.library_layers)

    @property
    def fingerprint(self) -> str:
        """Return the key of the whole image, which is that of its top layer."""
        return self.layers[-1].key
