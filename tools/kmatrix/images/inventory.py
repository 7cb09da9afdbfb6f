"""Answer questions about what an image's Python has installed, from the probe's report.

Bake builds run this file inside the image, so it may import only the standard library and
`packaging`. Its bytes are in the key of the `identity` check.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

# The distributions that provide the `triton` module.
TRITONS = ("triton", "pytorch-triton", "pytorch-triton-rocm", "triton-rocm", "amd-triton")


@dataclass(frozen=True)
class Inventory:
    """The facts that docker/probe/inventory.py gathered about one Python."""

    facts: dict[str, Any]

    @property
    def versions(self) -> dict[str, str]:
        """Return each installed package's version, by its canonical name."""
        return {name: each["version"] for name, each in self.facts["packages"].items()}

    @property
    def python(self) -> str:
        """Return the Python's full version."""
        return str(self.facts["markers"]["python_full_version"])

    def applicable(self, lines: Iterable[str], extra: str = "") -> Iterator[Requirement]:
        """Yield the requirements that apply to this Python, with their markers dropped."""
        for line in lines:
            try:
                requirement = Requirement(line)
            except InvalidRequirement:
                continue  # pip passes over these too
            marker = requirement.marker
            requirement.marker = None
            if not marker or marker.evaluate({**self.facts["markers"], "extra": extra}):
                yield requirement

    def meets(self, requirement: Requirement) -> bool:
        """Return whether the package is installed in a version that the requirement allows."""
        package = self.facts["packages"].get(canonicalize_name(requirement.name))
        if not package:
            return False
        try:
            return requirement.specifier.contains(package["version"], prereleases=True)
        except InvalidVersion:  # such a version can only meet a requirement that takes any
            return not requirement.specifier

    def lacking(self, lines: Iterable[str]) -> list[str]:
        """Return the requirements to give to pip, or none if all are met.

        If any is unmet they are all returned, so that pip does not break one to meet another.
        """
        wanted = list(self.applicable(lines))
        return [] if all(map(self._is_settled, wanted)) else sorted(set(map(str, wanted)))

    def _is_settled(self, requirement: Requirement) -> bool:
        """Return whether a requirement and its extras are certainly met, without asking pip."""
        if requirement.url or not self.meets(requirement):
            return False
        lines = self.facts["packages"][canonicalize_name(requirement.name)]["requires"]
        extras = (each for extra in requirement.extras for each in self.applicable(lines, extra))
        return all(self.meets(each) and not each.extras for each in extras)

    def labels(self, platform: str) -> dict[str, str]:
        """Return the versions that an image's labels give. One that is absent is empty."""
        versions = self.versions
        return {
            "python": self.python,
            "torch": (self.facts["torch"] or {}).get("version", ""),
            "triton": next((versions[name] for name in TRITONS if name in versions), ""),
            "toolkit": self.facts["toolkit"].get(platform, ""),
        }
