"""Parse image names of the form HOST/PATH:TAG@DIGEST by Docker's rules."""

import re
from dataclasses import dataclass

from kmatrix.errors import InputError

HUB = "docker.io"
TAG = re.compile(r"[a-zA-Z0-9_][a-zA-Z0-9._-]{0,127}")
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_HOST = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9a-fA-F:]+\])(?::([0-9]{{1,5}}))?")
_PART = re.compile(r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*")


@dataclass(frozen=True)
class Reference:
    """The parts of an image's name."""

    host: str
    path: str
    tag: str = ""
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """Split and validate a name, filling in Docker Hub's defaults."""
        if re.search(r"@(?!sha256:[^@/]*$)", text):
            # The message leaves the name out, since it may be USER:PASSWORD@HOST.
            message = "in an image's name, only a sha256 digest may follow an @"
            raise InputError(message, hint="give a password to `docker login`")

        def invalid(cause: str) -> InputError:
            hint = "write it as in ghcr.io/example/kernels"
            return InputError(f"{text!r} is not an image's name: {cause}", hint=hint)

        if "://" in text:
            raise invalid("it has a scheme")
        name, _, digest = text.partition("@")
        first, slash, rest = name.partition("/")
        is_host = slash and (first == "localhost" or re.search(r"[.:A-Z]", first))
        host, rest = (first, rest) if is_host else (HUB, name)
        path, colon, tag = rest.partition(":")
        address = _HOST.fullmatch(host)
        if not address or int(address[1] or 0) > 65535:
            raise invalid(f"{host!r} is not a host")
        if not all(map(_PART.fullmatch, path.split("/"))) or len(path) > 255:
            raise invalid("a repository has lowercase letters and digits, joined by . _ - or /")
        if colon and not TAG.fullmatch(tag):
            raise invalid(f"{tag!r} is not a tag")
        if digest and not DIGEST.fullmatch(digest):
            raise invalid("a digest has 64 hex digits")
        if host in (HUB, "index.docker.io", "registry-1.docker.io"):
            host = HUB
            if "/" not in path:
                path = f"library/{path}"
        return cls(host, path, tag, digest)

    @property
    def repository(self) -> str:
        """HOST/PATH, without the tag and the digest."""
        return f"{self.host}/{self.path}"

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        digest = f"@{self.digest}" if self.digest else ""
        return f"{self.repository}{tag}{digest}"
