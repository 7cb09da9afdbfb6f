"""Recognise a library or a GPU by its name. The built-in names are in known.toml."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from kmatrix.matrix.cells import Matrix, libraries_of
from kmatrix.matrix.source import without_credentials

# Encloses a part of a text that is known only at run time. No file that is scanned contains it.
UNKNOWN = "\0"


@dataclass(frozen=True)
class KnownLibrary:
    """A library to look for, with all the names that it goes by."""

    name: str
    repository: str  # its home, as OWNER/NAME
    names: frozenset[str]  # of its repositories and its module, normalised
    distributions: Mapping[str, str]  # a normalised name -> the repository that it is built from

    def is_named_in(self, variable: str, suffix: str) -> bool:
        """Return whether a variable is named after this library, and then the pattern `suffix`.

        DEEP_GEMM_GIT_REF is named after DeepGEMM with the suffix `REF|TAG`, for example.
        """
        names = "|".join("_?".join(name) for name in self.names)
        pattern = rf"(?:\w*_)?(?:{names})(?:_(?:git|upstream|source))*_(?:{suffix})(?:_\w+)?"
        return bool(re.fullmatch(pattern, variable, re.IGNORECASE))


def normalised(name: str) -> str:
    """Return a name in lower case with no punctuation, so that DeepGEMM equals deep_gemm."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def repository_of(url: str) -> str:
    """Return a URL's OWNER/NAME, whatever its host, protocol and suffix."""
    path = re.sub(r"^(git\+)?\w+://[^/]*|^[^/]*:", "", without_credentials(url))
    known_end = path.rpartition(UNKNOWN)[2]
    parts = known_end.rstrip("/").removesuffix(".git").split("/")
    return "/".join(part for part in parts[-2:] if part)


def libraries(matrix: Matrix | None = None) -> list[KnownLibrary]:
    """Return the built-in libraries, and those of a matrix."""
    declared = matrix.file.libraries if matrix else {}
    return [_library(name, matrix) for name in {**_built_in()["libraries"], **declared}]


def _library(name: str, matrix: Matrix | None) -> KnownLibrary:
    """Combine what known.toml and the matrix say about one library."""
    facts = _built_in()["libraries"].get(name, {})
    home = facts.get("repository", "")
    names = {name, *facts.get("names", ())}
    distributions = {
        normalised(distribution): repository
        for distribution, repository in facts.get("distributions", {}).items()
    }
    if matrix and name in matrix.file.libraries:
        declared = matrix.file.libraries[name]
        pins = declared.pins.values()
        for url in filter(None, [declared.git, *(pin.git for pin in pins)]):
            repository = repository_of(url)
            home = home or repository
            names.add(repository.rpartition("/")[2])
        recipes = (pinned.recipe for pinned in libraries_of(matrix.cells))
        names.update(recipe.spec.module for recipe in recipes if recipe.name == name)
        for pin in pins:
            if pin.pypi:
                distributions.setdefault(normalised(pin.pypi.partition("==")[0]), "")
    distributions.setdefault(normalised(name), home)
    return KnownLibrary(
        name=name,
        repository=home,
        names=frozenset(map(normalised, names)) - {""},
        distributions=distributions,
    )


def name_pattern(wanted: Iterable[KnownLibrary]) -> re.Pattern[str]:
    """Return a pattern that matches the lower-case text of any file that could pin one of them."""
    names = {name for library in wanted for name in (*library.names, *library.distributions)}
    return re.compile("|".join(rf"(?<![a-z]){'[-_.]?'.join(name)}" for name in sorted(names)))


def pin_pattern(wanted: Sequence[KnownLibrary]) -> re.Pattern[str]:
    """Return a narrower `name_pattern`, in which a distribution counts only before a version.

    A vendored library's distribution is an engine, whose name is in most of that engine's files.
    """
    names = name_pattern(replace(library, distributions={}) for library in wanted)
    return re.compile(rf"{names.pattern}|({name_pattern(wanted).pattern})(\[.*?\])? *(==|@|-\d)")


def gpus_in(text: str) -> frozenset[str]:
    """Return the archs of the GPUs that a text names. sm_90a, sm90 and H100 all give sm_90."""
    text = text.lower()
    found = set(re.findall(r"(?<![a-z])gfx[0-9][0-9a-f]{2,3}", text))
    found |= {f"sm_{number}" for number in re.findall(r"(?<![a-z])sm_?(\d{2,3})(?!\d)", text)}
    words = set(re.findall(r"[a-z0-9]+", text))
    found |= {arch for arch, names in _built_in()["gpus"].items() if words.intersection(names)}
    return frozenset(found)


@cache
def _built_in() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("known.toml").read_text())
