"""What `--engine` means, and how an image stands to it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from kmatrix.errors import InputError
from kmatrix.records.summary import CellSummary, EngineCompatibility, EngineSummary


@dataclass(frozen=True)
class WantedEngine:
    text: str
    package: str = ""
    versions: SpecifierSet | None = None  # None: only the matrix's engine of this name will do

    @classmethod
    def parse(cls, text: str, known: Iterable[EngineSummary]) -> "WantedEngine":
        """A package (vllm), releases of one (vllm==0.35.0), or a name in the publisher's matrix."""
        named = [each for each in known if not each.held and text in (each.name, each.source)]
        if any(each.package != text for each in named):
            releases = {(each.package, each.version) for each in named}
            (package, version), *others = releases
            is_one_release = version and not others and version_of(version) != Version("0")
            return cls(text, package, SpecifierSet(f"=={version}") if is_one_release else None)
        found = re.fullmatch(r"([A-Za-z][\w.-]*?)(?:-([0-9][0-9.]*)|\s*([=<>!~].*))?", text.strip())
        try:
            if found:
                versions = SpecifierSet(f"=={found[2]}.*" if found[2] else found[3] or "")
                return cls(text, found[1], versions)
        except InvalidSpecifier:
            pass
        hint = "write vllm, vllm==0.35.0, or an engine's name in the publisher's matrix"
        raise InputError(f"--engine {text!r} is not an engine", hint=hint)

    def matches(self, engine: EngineSummary) -> bool:
        if not engine.held and self.text in (engine.name, engine.source):
            return True
        same = canonicalize_name(engine.package) == canonicalize_name(self.package)
        if self.versions is None or not same:
            return False
        is_within = self.versions.contains(version_of(engine.version), prereleases=True)
        return not self.versions or (bool(engine.version) and is_within)

    def fit(self, card: CellSummary) -> EngineCompatibility | None:
        """One that passed if any did: in the image first, and then the newest."""

        def merit(fit: EngineCompatibility) -> tuple[object, ...]:
            engine, status = fit.engine, ("skipped", "failed", "passed").index(fit.status)
            return status, engine.held, version_of(engine.version), engine.served

        return max((fit for fit in card.fits if self.matches(fit.engine)), key=merit, default=None)


def title(engine: EngineSummary) -> str:
    return f"{engine.package} {engine.version}" if engine.version else engine.name


def version_of(text: str) -> Version:
    """What is not a version sorts before all that are."""
    try:
        return Version(text)
    except InvalidVersion:
        return Version("0")
