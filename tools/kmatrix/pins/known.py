"""Recognise a library, a platform or a GPU by its name. The built-in names are in known.toml."""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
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
    platforms: tuple[str, ...]  # a pin that names none of them is for the first
    companions: frozenset[str] = frozenset()  # distributions that follow the library's version
    module: str = ""  # the package to read in a checkout, if that is known
    part_of: str = ""  # the library whose repository holds this one
    folder: str = ""  # where in that repository
    compiled_in: bool = False  # an engine whose CMake fetches it calls it by other names
    unchecked: str = ""  # why the contract check cannot read it

    def is_named_in(self, variable: str, suffix: str) -> bool:
        """Return whether a variable is named after this library, and then the pattern `suffix`.

        DEEP_GEMM_GIT_REF is named after DeepGEMM with the suffix `REF|TAG`, for example.
        """
        return bool(_variable_pattern(self.names, suffix).fullmatch(variable))


@cache
def _variable_pattern(names: frozenset[str], suffix: str) -> re.Pattern[str]:
    spellings = "|".join("_?".join(name) for name in names)
    pattern = rf"(?:\w*_)?(?:{spellings})(?:_(?:git|upstream|source))*_(?:{suffix})(?:_\w+)?"
    return re.compile(pattern, re.IGNORECASE)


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
    # A matrix's own name for a built-in library, such as flash_attn, replaces ours.
    renamed = set(map(_built_in_name, declared))
    names = [name for name in _built_in()["libraries"] if name not in renamed]
    return [library_named(name, matrix) for name in sorted({*names, *declared})]


def _built_in_name(name: str) -> str:
    """Return the built-in library that goes by a name, or "" if there is none."""
    for ours, facts in _built_in()["libraries"].items():
        if normalised(name) in map(normalised, (ours, facts.get("module", ours))):
            return str(ours)
    return ""


def library_named(name: str, matrix: Matrix | None = None) -> KnownLibrary:
    """Combine what known.toml and the matrix say about one library, which may be nothing."""
    built_in = _built_in_name(name)
    facts = _built_in()["libraries"].get(built_in, {})
    home, module = facts.get("repository", ""), facts.get("module", "")
    platforms, unchecked = facts.get("platforms", []), facts.get("unchecked", "")
    names = {name, built_in, *facts.get("names", ())}
    distributions = {
        normalised(distribution): repository
        for distribution, repository in facts.get("distributions", {}).items()
    }
    companions = frozenset(map(normalised, facts.get("companions", ())))
    distributions |= dict.fromkeys(companions, home)
    if matrix and name in matrix.file.libraries:
        declared = matrix.file.libraries[name]
        pins = declared.pins.values()
        for url in filter(None, [declared.git, *(pin.git for pin in pins)]):
            repository = repository_of(url)
            home = home or repository
            names.add(repository.rpartition("/")[2])
        recipes = (pinned.recipe for pinned in libraries_of(matrix.cells))
        for spec in (recipe.spec for recipe in recipes if recipe.name == name):
            module, unchecked = spec.module, ""
            names.add(module)
            platforms = platforms or [spec.platform, *_built_in()["platforms"]]
        for pin in pins:
            if pin.pypi:
                # An unknown release of a built-in library is a fork's, with numbers of its own.
                built_from = "" if facts or pin.vendored else home
                distributions.setdefault(normalised(pin.pypi.partition("==")[0]), built_from)
    distributions.setdefault(normalised(name), home)
    return KnownLibrary(
        name=name,
        repository=home,
        names=frozenset(map(normalised, names)) - {""},
        distributions=distributions,
        platforms=tuple(dict.fromkeys(platforms or _built_in()["platforms"])),
        companions=companions,
        module=module,
        part_of=facts.get("part_of", ""),
        folder=facts.get("folder", ""),
        compiled_in=facts.get("compiled_in", False),
        unchecked=unchecked,
    )


def project_of(name: str) -> str:
    """Return the index's project for a built-in library's own releases, or else just `name`."""
    facts = _built_in()["libraries"].get(_built_in_name(name), {})
    built_from = facts.get("distributions", {}).items()
    return str(next((each for each, home in built_from if home == facts.get("repository")), name))


def parts_of(library: KnownLibrary) -> list[KnownLibrary]:
    """Return the built-in libraries that live in a library's repository."""
    built_in = _built_in()["libraries"].items()
    return [library_named(name) for name, facts in built_in if facts.get("part_of") == library.name]


def name_pattern(wanted: Iterable[KnownLibrary]) -> re.Pattern[str]:
    """Return a pattern that matches the lower-case text of any file that could pin one of them."""
    names = {name for library in wanted for name in (*library.names, *library.distributions)}
    # A pattern that starts with a letter is searched for far faster than one that looks behind.
    patterns = ("[-_.]?".join([f"{name[0]}(?<![a-z].)", *name[1:]]) for name in sorted(names))
    return re.compile("|".join(patterns))


def pin_pattern(wanted: Sequence[KnownLibrary]) -> re.Pattern[str]:
    """Return a narrower `name_pattern`, in which a distribution counts only before a version.

    A vendored library's distribution is an engine, whose name is in most of that engine's files.
    """
    names = name_pattern(replace(library, distributions={}) for library in wanted)
    return re.compile(rf"{names.pattern}|({name_pattern(wanted).pattern})(\[.*?\])? *(==|@|-\d)")


def version_pattern(wanted: Sequence[KnownLibrary]) -> re.Pattern[str]:
    """Return a pattern for a library's name in a place where its version may follow."""
    # A vendored library's distribution is an engine, which its own files name everywhere.
    names = name_pattern(replace(library, distributions={}) for library in wanted).pattern
    in_url = r"\.git\b|/archive/"
    key = r"(ref|branch|commit|tag|sha|rev|revision|version)[\"']? *[:?]?[:=]"
    in_table = rf"[]\"':,]*\s+[\"']?{key}"
    in_requirement = r"[\w-]*(\[.*?\])? *(==|@|=\d+\.\d|-\d[\w.+%]*-\S*\.whl)"
    return re.compile(rf"({names})({in_url}|\w*[-_]{key}|{in_table}|{in_requirement})")


@lru_cache(maxsize=4096)  # it is asked about each variable and condition, time and again
def gpus_in(text: str) -> frozenset[str]:
    """Return the archs of the GPUs that a text names. sm_90a, sm90 and H100 all give sm_90."""
    text = text.lower()
    found = set(re.findall(r"(?<![a-z])gfx[0-9][0-9a-f]{2,3}", text))
    found |= {f"sm_{number}" for number in re.findall(r"(?<![a-z])sm_?(\d{2,3})(?!\d)", text)}
    words = set(re.findall(r"[a-z0-9]+", text))
    found |= {arch for arch, names in _built_in()["gpus"].items() if words.intersection(names)}
    return frozenset(found)


@lru_cache(maxsize=4096)
def platforms_in(text: str) -> frozenset[str]:
    """Return the platforms that a text names, by their own names or by those of their GPUs."""
    # `rocm7` and `cuda13` name a platform, but `amd64` does not.
    words = set(re.findall(r"[a-z0-9]+", re.sub(r"(rocm|cuda)\d+", r"\1", text.lower())))
    found = {name for name, names in _built_in()["platforms"].items() if words.intersection(names)}
    found |= {"rocm" if arch.startswith("gfx") else "cuda" for arch in gpus_in(text)}
    return frozenset(found)


@cache
def _built_in() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("known.toml").read_text())
