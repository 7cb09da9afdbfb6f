"""Keys of what we build, hashed from declared inputs. Names and checks are never among them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from kmatrix.matrix.cells import PinnedLibrary
from kmatrix.matrix.dockerfile import stage_text
from kmatrix.matrix.schema import Base
from kmatrix.matrix.source import without_credentials
from kmatrix.matrix.warm import shapes, supplied
from kmatrix.resources import DOCKER
from kmatrix.store import digest, file_digest

SCHEME = 1

_WHEEL_KEYS = {"module", "owns", "arch_variable", "build_requires", "prebuild_requirements"}

# What can change the outcome of each target: the Dockerfile's stages, and files of docker/steps/.
_OFFLINE = ("install.sh", "replace.py", "bin/pip")
_BUILD_FILES = {
    "bootstrap": (("unpacked", "bootstrap"), ("bootstrap.sh",)),
    "system": (("system",), ("online.sh", "system.sh", "wants_venv.py", "bin/pip")),
    "suites": (("suites",), ("suites.sh",)),
    "base": (("base",), ("online.sh", "base.sh", "bin/pip")),
    "pip-toolkit": ((), ("pip_toolkit.py",)),
    "wheel": (("compile", "wheel"), ("wheel.sh", *_OFFLINE)),
    "image": (("image",), ("image.sh", "watch.py", *_OFFLINE)),
    "warm": (("warm",), ("warm.sh", "caches.py")),
}


@cache
def _build_files(target: str) -> list[str]:
    stages, steps = _BUILD_FILES[target]
    return [*map(stage_text, stages), *(file_digest(DOCKER / "steps" / name) for name in steps)]


def _key(target: str, *inputs: Any) -> str:
    return digest([SCHEME, _build_files(target), *inputs])[:12]


def bootstrap_key(suite: str, cpu: str, epoch: int) -> str:
    return _key("bootstrap", suite, cpu, epoch)


def system_key(base: Base, root: str) -> str:
    """`root` identifies the root image: a digest, or the key of what stands in for one."""
    extended = bool(base.apt or base.pip)
    settings = (base.all_env, base.all_path)
    key = _key("system", root, base.cpu, base.epoch, base.apt, *settings, extended)
    # A key that a base does not use must not move the keys of what users have built.
    return _key("suites", key, base.apt_suites) if base.apt_suites else key


def base_key(base: Base, root: str, packages: Sequence[str]) -> str:
    index = without_credentials(base.index or "")
    key = _key("base", system_key(base, root), base.pip, packages, index, base.commands)
    return _key("pip-toolkit", key) if base.pip_toolkit else key


def wheel_key(
    library: PinnedLibrary, archs: Sequence[str], base: str, source: str, packages: Sequence[str]
) -> str:
    recipe, pin = library.recipe, library.pin
    declared = recipe.spec.model_dump(include=_WHEEL_KEYS, exclude_defaults=True)
    options = [pin.env, pin.pip, packages, pin.prebuild_modules or pin.prebuild, archs]
    files = {name: sha for name, sha in recipe.build_files.items() if name != "warm.sh"}
    return _key("wheel", base, source, declared, files, options)


def fingerprint(library: PinnedLibrary, base: Base, wheel: str) -> str:
    recipe = library.recipe
    warm = recipe.build_files.get("warm.sh")
    return _key(
        "image", wheel, warm, recipe.spec.requires, recipe.spec.env, base.platform, base.toolchain
    )


def warm_fingerprint(library: PinnedLibrary, cold: str) -> str:
    files = {name: file_digest(path) for name, path in supplied(library).items()}
    return _key("warm", cold, shapes(library), files, library.recipe.library.spec["caches"])
