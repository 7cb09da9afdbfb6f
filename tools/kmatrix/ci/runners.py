"""The runners that a repository has, and the cells that a hosted one cannot hold."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from kmatrix.errors import InputError
from kmatrix.matrix.cells import Cell

Labels = tuple[str, ...]

HOSTED: Mapping[str, Labels] = {"amd64": ("ubuntu-24.04",), "arm64": ("ubuntu-24.04-arm",)}
_HOSTED_DISK, _HOSTED_MEMORY = 14, 16  # GB
_KIND = r"amd64|arm64|large(-arm64)?|(gfx[0-9a-f]{3,4}|sm_\d{2,3}[af]?)(-arm64)?"
_VENDORS = r"rocm|cuda|nvidia|nvcr|pytorch|vllm|sglang"


def obstacle(cell: Cell) -> str:
    """Why a hosted runner cannot build it, or nothing. This goes by names: no registry is asked."""
    base, needed = cell.base, max(library.memory for library in cell.libraries)
    if _needs_gpu(cell):
        return "its `warm.shapes` are compiled on a GPU"
    if not base.image or re.search(_VENDORS, base.image):
        what = base.image or "a stage of an engine's Dockerfile"
        return f"{what} and its export need more than a hosted runner's {_HOSTED_DISK} GB of disk"
    if needed > _HOSTED_MEMORY:
        return f"it needs {needed:g} GB of memory, and a hosted runner has {_HOSTED_MEMORY}"
    return ""


@dataclass(frozen=True)
class Runners:
    labels: Mapping[str, Labels]

    @classmethod
    def parse(cls, text: str) -> "Runners":
        labels = dict(HOSTED)
        for entry in text.split():
            kind, _, listed = entry.partition("=")
            if not re.fullmatch(_KIND, kind) or not all(listed.split(",")):
                hint = "a KIND is amd64, arm64, large, or a GPU's arch: gfx942=self-hosted,mi300"
                raise InputError(f"--runners: {entry!r} is not KIND=LABEL[,LABEL]", hint=hint)
            labels[kind] = tuple(listed.split(","))
        return cls(labels)

    def building(self, cell: Cell) -> Labels | None:
        return next((self.labels[kind] for kind in kinds(cell) if kind in self.labels), None)

    def with_gpu(self, cell: Cell) -> dict[Labels, str]:
        """Each runner that can try the cell's kernels, with its arch."""
        archs = () if cell.base.toolchain else cell.base.archs
        return {found: arch for arch in archs if (found := self.labels.get(_kind(arch, cell)))}


def kinds(cell: Cell) -> list[str]:
    """Those of the runners that can build it."""
    if _needs_gpu(cell):
        return [_kind(arch, cell) for arch in cell.base.archs]
    return [_kind("large", cell) if obstacle(cell) else cell.base.cpu]


def _needs_gpu(cell: Cell) -> bool:
    return any(library.pin.warm and not library.pin.warm.cache for library in cell.libraries)


def _kind(name: str, cell: Cell) -> str:
    return name if cell.base.cpu == "amd64" else f"{name}-{cell.base.cpu}"
