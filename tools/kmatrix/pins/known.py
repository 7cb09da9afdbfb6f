"""How to recognise a library, and a GPU, by name."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kmatrix.matrix.cells import Matrix, libraries_of
from kmatrix.matrix.source import without_credentials


@dataclass(frozen=True)
class KnownLibrary:
    name: str
    repository: str
    names: frozenset[str]  # of its repositories and its module, squeezed
    distributions: Mapping[str, str]  # squeezed name -> the repository that it is built from

    def is_named_in(self, variable: str, rest: str) -> bool:
        """As DEEP_GEMM_GIT_REF is, with the rest `REF|TAG`."""
        names = "|".join("_?".join(name) for name in self.names)
        pattern = rf"(?:\w*_)?(?:{names})(?:_(?:git|upstream|source))*_(?:{rest})(?:_\w+)?"
        return bool(re.fullmatch(pattern, variable, re.IGNORECASE))


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("known.toml").read_text())


def squeezed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def repository_of(url: str) -> str:
    """OWNER/NAME, whatever the host, the protocol and the suffix."""
    path = re.sub(r"^(git\+)?\w+://[^/]*|^[^/]*:", "", without_credentials(url))
    parts = path.rpartition("\0")[2].rstrip("/").removesuffix(".git").split("/")
    return "/".join(part for part in parts[-2:] if part)


def libraries(matrix: Matrix | None = None) -> list[KnownLibrary]:
    """Those that we ship, and those of a matrix."""
    shipped, declared = _data()["libraries"], matrix.file.libraries if matrix else {}
    found = []
    for name in {**shipped, **declared}:
        facts = shipped.get(name, {})
        names, home = {name, *facts.get("names", ())}, facts.get("repository", "")
        distributions = {squeezed(k): v for k, v in facts.get("distributions", {}).items()}
        if matrix and (library := declared.get(name)):
            pins = library.pins.values()
            urls = [repository_of(url) for url in (library.git, *(p.git for p in pins)) if url]
            home = home or next(iter(urls), "")
            names |= {url.rpartition("/")[2] for url in urls}
            names |= {
                p.recipe.spec.module for p in libraries_of(matrix.cells) if p.recipe.name == name
            }
            for release in (pin.pypi for pin in pins if pin.pypi):
                distributions.setdefault(squeezed(release.partition("==")[0]), "")
        distributions.setdefault(squeezed(name), home)
        found.append(
            KnownLibrary(name, home, frozenset(map(squeezed, names)) - {""}, distributions)
        )
    return found


def mention(wanted: Iterable[KnownLibrary]) -> re.Pattern[str]:
    """Matches in any file that could pin one of them."""
    names = {name for library in wanted for name in (*library.names, *library.distributions)}
    return re.compile("|".join(rf"(?<![a-z]){'[-_.]?'.join(name)}" for name in sorted(names)))


def gpus(text: str) -> frozenset[str]:
    """The GPUs that a text names. sm_90a and sm_90 are one GPU."""
    text = text.lower()
    found = set(re.findall(r"(?<![a-z])gfx[0-9][0-9a-f]{2,3}", text))
    found |= {f"sm_{number}" for number in re.findall(r"(?<![a-z])sm_?(\d{2,3})(?!\d)", text)}
    words = set(re.findall(r"[a-z0-9]+", text))
    return frozenset(found | {gpu for gpu, names in _data()["gpus"].items() if words & set(names)})
