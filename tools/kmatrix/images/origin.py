"""Say what a base's root image is. `list` needs this too, so nothing here talks to the daemon."""

import re
from dataclasses import asdict, dataclass
from typing import Literal

from kmatrix.matrix.schema import Base
from kmatrix.store import Store, digest

# The suites behind those tags of the `debian` image that are not a suite's name themselves.
_RELEASES = {"11": "bullseye", "12": "bookworm", "13": "trixie", "14": "forky", "latest": "stable"}
_DEBIAN = re.compile(r"(docker\.io/)?(library/)?debian(:(?P<release>[a-z]+|\d+)[\w.-]*)?(@.*)?")


@dataclass(frozen=True)
class Root:
    """The image that a base starts from."""

    kind: Literal["registry", "local", "bootstrapped", "dockerfile"]
    identity: str  # a registry's digest, a local image's id, or the key of what makes it


def repository(image: str) -> str:
    """Return an image's name without its tag and digest."""
    return re.sub(r"(:[^:/@]+)?(@.*)?$", "", image, count=1)


def debian_suite(image: str) -> str | None:
    """Return the suite of one of Docker Hub's `debian` images, or None for any other image."""
    match = _DEBIAN.fullmatch(image)
    if not match:
        return None
    release = match["release"] or "latest"
    return _RELEASES.get(release, release)


def remember(store: Store, base: Base, given: str | None, root: Root) -> None:
    """Note in the store what a base's root turned out to be.

    A local or bootstrapped root is a fact about this machine, so it stays out of the lock. The note
    holds only while `given` is the same: the locked digest, or a hash of what it is made from.
    """
    name = _note_name(base, given)
    if store.read_json("roots", name) != asdict(root):
        store.write_json("roots", name, value=asdict(root))


def recall(store: Store, base: Base, locked: str | None) -> Root | None:
    """Return a base's root as far as the store and the locked digest tell, or else None."""
    root = noted(store, base, locked)
    if root and root.kind != "registry":  # for a registry's image only the lock counts
        return root
    return Root("registry", locked) if locked else None


def noted(store: Store, base: Base, given: str | None) -> Root | None:
    """Return what `remember` noted, if anything."""
    fields = store.read_json("roots", _note_name(base, given))
    return Root(**fields) if fields else None


def note_as_pulled(store: Store, image_id: str) -> None:
    """Note that an image came from a registry, which Docker's containerd store does not say."""
    store.write_json("roots", f"pulled-{digest(image_id)[:24]}.json", value=True)


def is_noted_as_pulled(store: Store, image_id: str) -> bool:
    """Return whether `note_as_pulled` was called for an image."""
    return bool(store.read_json("roots", f"pulled-{digest(image_id)[:24]}.json"))


def note_triggers(store: Store, image: str, triggers: list[str]) -> None:
    """Note an image's ONBUILD instructions, since the files that they copy are part of a key."""
    if triggers != noted_triggers(store, image):
        store.write_json("roots", f"onbuild-{digest(image)[:24]}.json", value=triggers)


def noted_triggers(store: Store, image: str) -> list[str]:
    """Return what `note_triggers` noted, or none."""
    return list(store.read_json("roots", f"onbuild-{digest(image)[:24]}.json") or ())


def _note_name(base: Base, given: str | None) -> str:
    return f"{digest([base.image, base.cpu, base.epoch, given])[:24]}.json"
