"""Read the shapes that a pin's `warm` asks to have compiled."""

from kmatrix.matrix.cells import PinnedLibrary
from kmatrix.matrix.library import Shape, expand_sizes


def shapes(library: PinnedLibrary) -> list[Shape]:
    """Return every single shape that a pin's `warm.shapes` stands for."""
    listed = library.pin.warm.shapes if library.pin.warm else {}
    found = []
    for kernel, size_sets in listed.items():
        for sizes in size_sets:
            found += expand_sizes(kernel, sizes)
    return found
