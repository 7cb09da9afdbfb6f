"""What a file does that fetches a repository or a release at some version."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from kmatrix.pins.text import EMPTY, LocatedText, Span

Kind = Literal["git", "pypi"]
BY_NAME = "`git clone --branch`"

_VERSION = r"(?P<ref>[0-9][\w.!]*)"
_GIT = re.compile(r"git\+(?P<what>\w+://[^/\s]*/[^\s@#\"']+)(@(?P<ref>[^\s#\"';]+))?")
_ARCHIVE = re.compile(
    r"(?P<what>https?://[^\s\"']+?)/(-/)?(archive|tar\.gz|zip|tarball)/(?P<named>refs/(tags|heads)/)?"
    r"(?P<ref>[^\s\"'#]+?)(\.tar\.gz|\.zip)?(?![^\s\"'#])"
)
_WHEEL = re.compile(rf"/(?P<what>\w+)-{_VERSION}((\+|%2B)[\w.\0]+)?-[^\s/\"']+\.whl")
_RELEASE = re.compile(
    rf"(?<![\w./-])(?P<what>[A-Za-z][\w.-]*) *(\[[\w, -]*\])? *\(?===? *{_VERSION}(?![\w.*\0])"
)


@dataclass(frozen=True)
class PinUse:
    kind: Kind
    what: LocatedText  # a URL, or a distribution's name
    ref: LocatedText  # empty: whatever the default branch holds
    site: Span | None  # the command
    gpus: frozenset[str] = frozenset()  # those that the command is run for
    needs_name: str = ""  # what takes a tag or a branch here, and no SHA
    optional: bool = False  # the file has another way if this one fails
    needs_full_sha: bool = False  # a server is asked for it
    tied: str = ""  # what else would have to change with the version


def in_requirement(text: LocatedText, gpus: frozenset[str] = frozenset()) -> Iterator[PinUse]:
    """In one of pip's arguments, a line of requirements, or a URL."""
    value, site = text.value, text.span
    tied = "the hash beside it" if re.search(r"--hash|#sha\d+=", value) else ""
    for match in _GIT.finditer(value):
        ref = text.group(match, "ref") if match["ref"] else EMPTY
        yield PinUse("git", text.group(match, "what"), ref, site, gpus)
    for match in _ARCHIVE.finditer(value):
        named = f"a {match['named']} URL" if match["named"] else ""
        what, ref = text.group(match, "what"), text.group(match, "ref")
        yield PinUse("git", what, ref, site, gpus, named, tied=tied)
    for match in (*_WHEEL.finditer(value), *_RELEASE.finditer(value)):
        what, ref = text.group(match, "what"), text.group(match, "ref")
        copies = {text.group(m, 0).span for m in re.finditer(re.escape(ref.value), value)}
        twice = "its other copy in the URL" if match.re is _WHEEL and len(copies) > 1 else ""
        yield PinUse("pypi", what, ref, site, gpus, tied=tied or twice)
