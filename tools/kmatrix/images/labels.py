"""An image's labels: facts of its build, never a verdict and never a cell's name."""

from kmatrix.images.inventory import Inventory
from kmatrix.images.resolved import ResolvedCell
from kmatrix.matrix.source import without_credentials
from kmatrix.sources.wheels import Wheel
from kmatrix.store import file_digest

FINGERPRINT = "kmatrix.fingerprint"


def labels(plan: ResolvedCell, wheel: Wheel, base_has: Inventory) -> dict[str, str]:
    """Every key is always set, so that none is inherited from a base that describes itself."""
    base, root = plan.cell.base, plan.root
    (resolved,) = plan.libraries  # the labels describe one library
    library = resolved.pinned
    location = without_credentials(library.source.location).partition("?")[0]
    commit = resolved.entry.get("commit", "")
    standard = {
        "title": wheel.name,
        "version": wheel.version,
        "source": location if library.source.kind in ("git", "wheel") else "",
        "revision": commit,
        "base.name": base.image or "",
        "base.digest": root.identity if root.kind == "registry" else "",
    }
    ours = {
        "format": "1",
        "fingerprint": plan.cold_fingerprint,
        "library": library.recipe.name,
        "pin": f"git+{location}@{commit}" if library.source.kind == "git" else location,
        "patches": ",".join(map(file_digest, library.source.patches)),
        "reverts": ",".join(resolved.entry.get("reverts", ())),
        "prebuild": str(bool(library.pin.prebuild)).lower(),
        "vendored": library.source.vendored,
        "warm": "false",
        "wheel": wheel.path.name,
        "platform": base.platform,
        "archs": ",".join(base.archs),
        "toolchain": str(base.toolchain).lower(),
        "base.key": plan.base_key,
        "base.root": root.kind,
        **{f"versions.{name}": each for name, each in base_has.labels(base.platform).items()},
    }
    return {f"org.opencontainers.image.{key}": value for key, value in standard.items()} | {
        f"kmatrix.{key}": value for key, value in ours.items()
    }
