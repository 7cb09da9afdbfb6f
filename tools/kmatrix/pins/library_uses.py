"""Tell which of the uses in a tree concern a library, and add those that variables imply."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from kmatrix.pins import constants
from kmatrix.pins.build_files import BuildFile
from kmatrix.pins.known import KnownLibrary, normalised, parts_of, platforms_in, repository_of
from kmatrix.pins.text import EMPTY, LocatedText, Span
from kmatrix.pins.uses import PinUse, uses_in_url_at_ref
from kmatrix.pins.variables import Values

# How the names of variables end, after the library's name.
_REF_SUFFIX = "REF|BRANCH|COMMIT|TAG|SHA|REV|REVISION"
_URL_SUFFIX = "REPO|REPOSITORY|URL"
# These often set a version for a program that no reader follows.
_KINDS_WITH_SETTINGS = ("python", "project", "workflow")
_SHA = r"[0-9a-f]{7,40}"
_NUMBER = r"\d+\.\d[\w.+]*"
# Words that kernel libraries have in their names. `kernels` alone only loads them from a hub.
_KERNEL_NAME = re.compile(
    r"(?i).kernel|gemm|attn|attention|flash|(?<![a-z])(mla|moe|fmha)(?![a-z])"
)


def uses_of(library: KnownLibrary, files: Mapping[str, BuildFile]) -> list[PinUse]:
    """Return the uses of a library whose ref is known, and those that variables imply."""
    uses = [
        use
        for file in files.values()
        for use in file.uses
        if fetches_library(use, library) and use.ref.is_known
    ]
    spans = {use.ref.span for use in uses}
    for file in files.values():
        values = (value for values in file.variables.values.values() for value in values)
        for use in chain.from_iterable(map(uses_in_url_at_ref, values)):
            if use.ref.span not in spans and fetches_library(use, library):
                uses.append(use)
    files_with_refs = {use.ref.span.file for use in uses if use.ref.span}
    for name, file in files.items():
        if name not in files_with_refs:
            uses += list(_implied_uses(name, file, library, uses))
    return uses


def fetches_library(use: PinUse, library: KnownLibrary) -> bool:
    """Return whether a use's repository or distribution is the library's."""
    target = use.target
    if use.kind == "pypi":
        return normalised(target.value) in library.distributions
    repository_name = normalised(repository_of(target.value).rpartition("/")[2])
    if library.part_of and repository_name == normalised(library.part_of):
        return _takes_only(use, library)
    if any(_takes_only(use, part) for part in parts_of(library)):
        return False
    if repository_name in library.names:
        return True
    # A renamed fork, such as aiter-private, counts if a variable such as AITER_REPO names it.
    return (
        target.is_known
        and any(name in repository_name for name in library.names)
        and any(library.is_named_in(variable, _URL_SUFFIX) for variable in target.variables)
    )


def unknown_projects(
    libraries: Sequence[KnownLibrary], files: Mapping[str, BuildFile]
) -> dict[str, Span]:
    """Return the pinned projects that seem to hold GPU kernels, and are none of `libraries`.

    These are what CMake fetches, other than for a CPU build, and whatever is named like one.
    """
    found: dict[str, Span] = {}
    for path, file in sorted(files.items()):
        is_gpu_build = file.kind == "cmake" and "cpu" not in platforms_in(path)
        for use in file.uses:
            target = use.target.value
            name = target if use.kind == "pypi" else repository_of(target)
            is_suspect = is_gpu_build or _KERNEL_NAME.search(name.rpartition("/")[2])
            if not (is_suspect and name and use.ref.is_known and use.ref.span):
                continue
            if not any(fetches_library(use, library) for library in libraries):
                found.setdefault(name, use.ref.span)
    return found


def _takes_only(use: PinUse, part: KnownLibrary) -> bool:
    """Return whether a use fetches a repository for the sake of a library that is a part of it."""
    variables = use.ref.variables | use.target.variables
    is_named = any(part.is_named_in(variable, r"\w+") for variable in variables)
    return is_named or use.folder.rstrip("/") == part.folder


def _implied_uses(
    file_name: str, file: BuildFile, library: KnownLibrary, uses: Sequence[PinUse]
) -> Iterator[PinUse]:
    """Yield a use for each ref that a file sets in a variable, but does not fetch itself.

    Such a variable is meant for another file, as a bake file's is for a Dockerfile, or for a tool.
    `uses` are the library's uses that were found so far.
    """
    variables = {
        name: values
        for name, values in file.variables.values.items()
        if library.is_named_in(name, r"\w+")
    }
    if not variables:
        return
    use_by_variable = {name: use for use in uses for name in use.ref.variables}
    urls = [
        value
        for name, values in variables.items()
        for value in values
        if library.is_named_in(name, _URL_SUFFIX) and value.is_known and "/" in value.value
    ]
    if file.kind in ("python", "project"):
        named = (PinUse("git", url, url, None) for url in constants.repositories(file.text))
        urls += (use.target for use in named if fetches_library(use, library))
    # A name alone is weak evidence. It counts beside the library's URL, or in a file of settings
    # if the library is fetched somewhere.
    names_suffice = urls or (uses and file.kind in ("json", "bake"))
    releases = [
        replace(use, gpus=frozenset(), tied_to="")
        for use in uses
        if use.kind == "pypi" and normalised(use.target.value) not in library.companions
    ]
    for name, values in variables.items():
        is_ref = name.isupper() and library.is_named_in(name, _REF_SUFFIX)
        is_plain = file.kind in _KINDS_WITH_SETTINGS and _is_plain_name(name, library)
        if name in use_by_variable:
            template = use_by_variable[name]
        elif is_ref and (names_suffice or (is_plain and _all_match(_SHA, values))):
            template = PinUse("git", LocatedText.of(library.name), EMPTY, command=None)
        elif releases and is_plain and name.endswith("_VERSION") and _all_match(_NUMBER, values):
            template = releases[0]
        else:
            continue
        if any(part.is_named_in(name, r"\w+") for part in parts_of(library)):
            continue
        target = urls[0] if urls and template.kind == "git" else template.target
        for value in values:
            is_written_here = value.span and value.span.file == file_name
            if is_written_here and re.fullmatch(r"[\w./+-]+", value.value):
                public = value.cut(0, len(value.value.partition("+")[0]))
                ref = public if template.kind == "pypi" else value
                use = replace(template, target=target, ref=ref, command=value.span)
                yield replace(use, arms=(), local_version=value.value.removeprefix(ref.value))


def _is_plain_name(variable: str, library: KnownLibrary) -> bool:
    """Return whether a variable has just the library's name and one more word.

    A longer name, such as MIN_TRITON_VERSION, more likely holds a limit than a pin.
    """
    return normalised(variable.rpartition("_")[0]) in library.names


def _all_match(pattern: str, values: Values) -> bool:
    return all(re.fullmatch(pattern, value.value) for value in values)
