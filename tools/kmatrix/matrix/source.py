"""A source as the user declared it, from the matrix or from the command line."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from kmatrix.errors import InputError

Entry = dict[str, Any]  # what a spec resolved to, as the lock holds it


def without_credentials(text: str) -> str:
    """Text that is safe to store or print: no user and password in any http(s) URL."""
    return re.sub(r"(https?://)[^/\s]*@", r"\1", text)


def is_remote(location: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+.-]*://|[^/]+:", location))


@dataclass(frozen=True)
class Source:
    kind: Literal["git", "pypi", "wheel", "path"]
    location: str  # as typed: a URL, NAME==VERSION or a path
    folder: Path  # where a relative location starts
    where: str  # the place to name in an error
    commit: str = ""
    ref: str = ""
    reverts: tuple[str, ...] = ()
    patches: tuple[Path, ...] = ()
    format: str = ""
    sha256: str = ""
    vendored: str = ""  # the import name of the package to take out of the wheel

    @classmethod
    def parse(cls, text: str) -> "Source":
        """Read a command line's SOURCE."""
        here, where = Path.cwd(), without_credentials(text)
        if text.startswith("git+"):
            return _git_source(text.removeprefix("git+"), here, where)
        if re.match(r"https?://", text):
            if not text.partition("#")[0].partition("?")[0].endswith(".whl"):
                raise InputError(f"{where}: not a wheel", hint="a repository is git+URL@REF")
            return cls("wheel", text, here, where)
        if re.fullmatch(r"[A-Za-z0-9][\w.-]*==[A-Za-z0-9][\w.+!-]*", text):
            return cls("pypi", text, here, where)
        if text and (here / os.path.expanduser(text)).exists():
            return cls("path", text, here, where)
        hint = (
            "a source is NAME==VERSION, git+URL@REF, a folder, an archive or a name in the matrix"
        )
        raise InputError(f"{where!r} is not a source: there is no such file or folder", hint=hint)

    @property
    def is_local_file(self) -> bool:
        """A folder or a file on this machine: hashed on each run, and never locked."""
        return self.kind == "path" or (self.kind == "wheel" and not is_remote(self.location))

    @property
    def address(self) -> str:
        """The location, with a relative path made absolute."""
        if self.kind == "pypi" or (self.kind != "path" and is_remote(self.location)):
            return self.location
        return str((self.folder / os.path.expanduser(self.location)).resolve())

    @property
    def label(self) -> str:
        revision = f"@{self.commit or self.ref}" if self.kind == "git" else ""
        return without_credentials(self.location) + revision

    @property
    def spec(self) -> dict[str, Any]:
        """What the lock resolved. An edit to any of it voids the entry."""
        spec = {
            self.kind: without_credentials(self.location),
            "commit": self.commit,
            "ref": self.ref,
            "reverts": list(self.reverts),
            "format": self.format,
            "sha256": self.sha256,
        }
        return {key: value for key, value in spec.items() if value}


def _git_source(text: str, here: Path, where: str) -> Source:
    # The first '@' of ssh://git@host/repo belongs to the host.
    host = re.match(r"[a-z+]+://[^/]*|[^/@]+@[^/:]+:|", text)
    start = host.end() if host else 0
    path, _, revision = text[start:].partition("@")
    url, revision = text[:start] + path, revision or "HEAD"
    if not url or url.startswith("-") or revision.startswith("-"):
        raise InputError(f"{where}: not a repository and a revision", hint="write git+URL@REF")
    if re.fullmatch(r"[0-9a-fA-F]{7,40}", revision):
        return Source("git", url, here, where, commit=revision.lower())
    return Source("git", url, here, where, ref=revision)
