"""Find, read and validate device profiles, which tell the simulated GPU what to answer.

`verify --here` imports this, so it may use only the standard library.
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmatrix.errors import InputError, suggest
from kmatrix.files import read_limited
from kmatrix.matrix.device_attributes import ATTRIBUTE_IDS, REQUIRED_ATTRIBUTES
from kmatrix.resources import DOCKER

VERSION = 1
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,39}"  # a profile's name becomes part of image tags

_MAX_BYTES = 1024**2
_MAX_ATTRIBUTE_ID = 255
_INT32 = (-(2**31), 2**31 - 1)  # the driver answers with a C int
_KEYS = ("version", "name", "arch", "total_memory", "driver_cuda_version", "origin", "attributes")
_ORIGINS = ("captured", "documents")
_AMD_NAME = re.compile(r"AMD|Instinct|Radeon|MI[ -]?\d|gfx\d", re.IGNORECASE)  # a model or an arch


@dataclass(frozen=True, eq=False)  # compared by identity, so that it can be a cache's key
class DeviceProfile:
    """One model of GPU, as its driver describes it."""

    name: str  # its file's name without `.json`, such as H100
    spec: dict[str, Any]  # the file's content, validated

    @classmethod
    def read(cls, path: Path) -> "DeviceProfile":
        """Read a profile's file. Raise InputError, with the key and the cause, if it is invalid."""
        try:
            if not re.fullmatch(NAME_PATTERN, path.stem):
                raise ValueError("name the file with at most 40 letters, digits, '.', '_' and '-'")
            # Given bytes, the parser itself copes with a BOM and with UTF-16.
            spec = json.loads(read_limited(path, _MAX_BYTES), object_pairs_hook=_without_repeats)
            validate(spec)
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from error
        except json.JSONDecodeError as error:
            raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
        except (ValueError, RecursionError) as error:
            hint = "`kmatrix devices --capture` writes a valid profile on a host with the GPU"
            raise InputError(f"{path}: {error}", hint=hint) from error
        return cls(path.stem, spec)

    @property
    def arch(self) -> str:
        """Return the compute capability with no suffix, such as `sm_90`."""
        return str(self.spec["arch"])

    @property
    def is_captured(self) -> bool:
        """Return whether the profile was read from a real GPU, and not written from documents."""
        return bool(self.spec["origin"]["kind"] == "captured")

    def runs(self, arch: str) -> bool:
        """Return whether this device can run code that was compiled for `arch`."""
        return can_run(self.arch, arch)


def can_run(gpu_arch: str, code_arch: str) -> bool:
    """Return whether a GPU of one arch can run code that was compiled for another.

    sm_90a runs only on that compute capability. sm_90 and sm_100f also run on later minor
    versions of it.
    """
    pattern = r"sm_(?P<major>\d+)(?P<minor>\d)(?P<suffix>[af]?)"
    gpu = re.fullmatch(pattern, gpu_arch)
    code = re.fullmatch(pattern, code_arch)
    if not (gpu and code):
        return code_arch == gpu_arch
    if gpu["major"] != code["major"]:
        return False
    if code["suffix"] == "a":
        return gpu["minor"] == code["minor"]
    return gpu["minor"] >= code["minor"]


def own_folder(beside: Path) -> Path:
    """Return the folder for a user's own profiles, given the folder of their matrix."""
    return beside / "docker" / "devices"


def profile_files(beside: Path) -> dict[str, Path]:
    """Return every profile's file by its name in lower case. A user's own hides ours."""
    return _files_in(DOCKER / "devices") | _files_in(own_folder(beside))


def known_profiles(beside: Path) -> dict[str, DeviceProfile]:
    """Return by name the shipped profiles, and those in the docker/devices/ of `beside`."""
    return {
        path.stem: DeviceProfile.read(path) for _, path in sorted(profile_files(beside).items())
    }


def find_profile(name: str, beside: Path) -> DeviceProfile:
    """Return the profile of this name, in any letter case. Raise InputError if there is none."""
    files = profile_files(beside)
    if name.lower() not in files:
        known = ", ".join(path.stem for _, path in sorted(files.items()))
        if _AMD_NAME.match(name):
            message = f"{name!r} is one of AMD's GPUs, and only NVIDIA's can be simulated"
            hint = "on a host with that GPU, `kmatrix build` and `verify` use it with no profile"
            raise InputError(message, hint=hint)
        hint = f"choose from: {known}; `kmatrix devices --capture` adds another NVIDIA GPU"
        raise InputError(f"unknown device {name!r}", hint=hint)
    return DeviceProfile.read(files[name.lower()])


def validate(spec: Any) -> None:
    """Raise ValueError, naming the key and the cause, unless `spec` is a valid profile."""
    if isinstance(spec, dict) and spec.get("version", VERSION) != VERSION:
        raise ValueError(f"version: is {spec['version']!r}, and this kmatrix reads only {VERSION}")
    _expect_keys("the profile", spec, _KEYS)
    _expect_number("version", spec["version"], VERSION, VERSION)
    _expect_text("name", spec["name"], r"[ -~]{1,95}", "1 to 95 printable ASCII characters")
    _expect_text("arch", spec["arch"], r"sm_[1-9]\d{1,2}", "an arch with no suffix, such as sm_90")
    _expect_number("total_memory", spec["total_memory"], 1024**3, 4 * 1024**4)
    _expect_number("driver_cuda_version", spec["driver_cuda_version"], 12000, 99990)
    _expect_keys("origin", spec["origin"], ("kind", "detail"))
    _expect_text("origin.kind", spec["origin"]["kind"], "|".join(_ORIGINS), " or ".join(_ORIGINS))
    _expect_text("origin.detail", spec["origin"]["detail"], r".{1,500}", "one line of text")
    _validate_attributes(spec["attributes"])
    major, minor = (
        spec["attributes"][f"COMPUTE_CAPABILITY_{part}"]["value"] for part in ("MAJOR", "MINOR")
    )
    if spec["arch"] != f"sm_{major}{minor}":
        raise ValueError(
            f"arch: is {spec['arch']}, but the attributes give compute capability {major}.{minor}"
        )


def _validate_attributes(attributes: Any) -> None:
    """Check each attribute's id and value. One that a later driver adds may have any name."""
    if not isinstance(attributes, dict):
        raise ValueError("attributes: must be a JSON object")
    names: dict[int, str] = {}
    for name, attribute in attributes.items():
        place = f"attributes.{name}"
        _expect_keys(place, attribute, ("id", "value"))
        number = attribute["id"]
        _expect_number(f"{place}.id", number, 1, _MAX_ATTRIBUTE_ID)
        if number != ATTRIBUTE_IDS.get(name, number):
            raise ValueError(f"{place}.id: is {number}, but the driver's is {ATTRIBUTE_IDS[name]}")
        if names.setdefault(number, name) != name:
            raise ValueError(f"{place}.id: {number} is also the id of {names[number]}")
        _expect_number(f"{place}.value", attribute["value"], *_INT32)
    for name, lowest in REQUIRED_ATTRIBUTES.items():
        if name not in attributes:
            raise ValueError(f"attributes: {name} is missing, and the simulated GPU needs it")
        _expect_number(f"attributes.{name}.value", attributes[name]["value"], lowest, _INT32[1])


def _expect_keys(place: str, value: Any, keys: tuple[str, ...]) -> None:
    if not isinstance(value, dict):
        raise ValueError(f"{place} must be a JSON object with the keys {', '.join(keys)}")
    for key in value:
        if key not in keys:
            raise ValueError(f"{place} has the unknown key {key!r}; {suggest(key, keys)}")
    for key in keys:
        if key not in value:
            raise ValueError(f"{place} lacks the key {key!r}")


def _expect_text(place: str, value: Any, pattern: str, wanted: str) -> None:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise ValueError(f"{place}: must be {wanted}, not {json.dumps(value)[:60]}")


def _expect_number(place: str, value: Any, lowest: int, highest: int) -> None:
    # Not isinstance(), to which true and false are numbers too.
    if type(value) is not int or not lowest <= value <= highest:
        wanted = f"a whole number from {lowest} to {highest}"
        raise ValueError(f"{place}: must be {wanted}, not {json.dumps(value)[:60]}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a JSON object. By itself the parser silently keeps the last of two equal keys."""
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice")
        found[key] = value
    return found


def _files_in(folder: Path) -> dict[str, Path]:
    """Return the JSON files of one folder, by their names in lower case."""
    files: dict[str, Path] = {}
    for path in sorted(folder.glob("[!.]*.[jJ][sS][oO][nN]")):
        other = files.setdefault(path.stem.lower(), path)
        if other != path:
            raise InputError(f"{path}: its name differs from {other.name} only in letter case")
    return files
