"""The labels of a cell's image. They hold facts of its build, never a verdict or a cell's name."""

from kmatrix.images.inventory import Inventory
from kmatrix.images.library_layers import KernelCacheLayer, LibraryLayer
from kmatrix.images.origin import Root
from kmatrix.matrix.source import without_credentials
from kmatrix.sources.wheels import Wheel

FINGERPRINT = "kmatrix.fingerprint"
BASE_LAYER = "kmatrix.base.layer"  # the key of the newest layer that we put into a base or a root


def library_labels(
    layer: LibraryLayer, root: Root, wheel: Wheel, inventory: Inventory
) -> dict[str, str]:
    """Return the labels that a library's layer sets. `inventory` is that of the base.

    Every label is set even if it is empty, so that none is inherited from the base image.
    """
    base, pinned, source = layer.base, layer.pinned, layer.pinned.source
    location = without_credentials(source.location).partition("?")[0]  # a query may hold a token
    commit = layer.entry.get("commit", "")
    standard = {
        "title": wheel.name,
        "version": wheel.version,
        "source": location if source.kind in ("git", "wheel") else "",
        "revision": commit,
        "base.name": base.image or "",
        "base.digest": root.identity if root.kind == "registry" else "",
    }
    ours = {
        "format": "1",
        "fingerprint": layer.key,
        "library": pinned.recipe.name,
        "pin": f"git+{location}@{commit}" if source.kind == "git" else location,
        "patches": ",".join(patch.sha256 for patch in source.patches),
        "reverts": ",".join(layer.entry.get("reverts", ())),
        "prebuild": str(bool(pinned.pin.prebuild)).lower(),
        "vendored": source.vendored,
        "warm": "false",
        "wheel": wheel.path.name,
        "platform": base.platform,
        "archs": ",".join(base.archs),
        "toolchain": str(base.toolchain).lower(),
        "base.key": layer.base_key,
        "base.root": root.kind,
    }
    return (
        _prefixed("org.opencontainers.image", standard)
        | _prefixed("kmatrix", ours)
        | _prefixed("kmatrix.versions", inventory.labels(base.platform))
    )


def kernel_cache_labels(layer: KernelCacheLayer) -> dict[str, str]:
    """Return the labels that a layer of compiled kernels changes."""
    return {FINGERPRINT: layer.key, "kmatrix.warm": "true"}


def _prefixed(prefix: str, labels: dict[str, str]) -> dict[str, str]:
    return {f"{prefix}.{name}": value for name, value in labels.items()}
