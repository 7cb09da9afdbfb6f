"""Describe a place where a file fetches a repository or a release at some version."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from kmatrix.pins.text import EMPTY, LocatedText, Span

PinKind = Literal["git", "pypi"]
CLONE_BY_NAME = "`git clone --branch`"

_VERSION = r"(?P<ref>[0-9][\w.!]*)"
# git+https://HOST/OWNER/NAME@REF
_GIT = re.compile(r"git\+(?P<target>\w+://[^/\s]*/[^\s@#\"']+)(@(?P<ref>[^\s#\"';]+))?")
# https://HOST/OWNER/NAME/archive/REF.tar.gz, and its variants on GitHub and GitLab
_ARCHIVE = re.compile(
    r"(?P<target>https?://[^\s\"']+?)/(-/)?(archive|tar\.gz|zip|tarball)/"
    r"(?P<namespace>refs/(tags|heads)/)?(?P<ref>[^\s\"'#]+?)(\.tar\.gz|\.zip)?(?![^\s\"'#])"
)
# .../NAME-VERSION+LOCAL-TAGS.whl
_WHEEL = re.compile(rf"/(?P<target>\w+)-{_VERSION}((\+|%2B)[\w.\0]+)?-[^\s/\"']+\.whl")
# NAME[EXTRAS]==VERSION, unless the version goes on with a wildcard or a placeholder
_RELEASE = re.compile(
    rf"(?<![\w./-])(?P<target>[A-Za-z][\w.-]*) *(\[[\w, -]*\])? *\(?===? *{_VERSION}(?![\w.*\0])"
)


@dataclass(frozen=True)
class PinUse:
    """One fetch of any repository or release, with what limits the version that it could take."""

    kind: PinKind
    target: LocatedText  # a repository's URL, or a distribution's name
    ref: LocatedText  # empty for the default branch
    command: Span | None
    gpus: frozenset[str] = frozenset()  # those that the command is run for
    needs_name: str = ""  # for messages: the construct that takes a tag or a branch, but no SHA
    needs_full_sha: bool = False  # a server is asked for the ref, and cannot expand a short SHA
    has_fallback: bool = False  # the file has another way if this command fails
    tied_to: str = ""  # for messages: what else would have to change with the version


def uses_in_requirement(text: LocatedText, gpus: frozenset[str] = frozenset()) -> Iterator[PinUse]:
    """Yield the uses in one of pip's arguments, a line of requirements, or a URL."""
    value, command = text.value, text.span
    tied_to = "the hash beside it" if re.search(r"--hash|#sha\d+=", value) else ""
    for match in _GIT.finditer(value):
        ref = text.group(match, "ref") if match["ref"] else EMPTY
        yield PinUse("git", text.group(match, "target"), ref, command, gpus)
    for match in _ARCHIVE.finditer(value):
        target, ref = text.group(match, "target"), text.group(match, "ref")
        needs_name = f"a {match['namespace']} URL" if match["namespace"] else ""
        yield PinUse("git", target, ref, command, gpus, needs_name=needs_name, tied_to=tied_to)
    for match in _WHEEL.finditer(value):
        target, ref = text.group(match, "target"), text.group(match, "ref")
        repeated = "its other copy in the URL" if _is_written_twice(ref, text) else ""
        yield PinUse("pypi", target, ref, command, gpus, tied_to=tied_to or repeated)
    for match in _RELEASE.finditer(value):
        target, ref = text.group(match, "target"), text.group(match, "ref")
        yield PinUse("pypi", target, ref, command, gpus, tied_to=tied_to)


def _is_written_twice(version: LocatedText, url: LocatedText) -> bool:
    """Return whether a URL repeats a version, other than by using one variable twice."""
    matches = re.finditer(re.escape(version.value), url.value)
    return len({url.group(match, 0).span for match in matches}) > 1
