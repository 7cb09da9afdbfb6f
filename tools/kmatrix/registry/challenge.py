"""Parse the WWW-Authenticate header, in which a registry says how to authenticate."""

import re
from dataclasses import dataclass, field

_WORD = r"[\w!#$%&'*+.^`|~-]+"
_PIECE = re.compile(rf'({_WORD})(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')


@dataclass(frozen=True)
class Challenge:
    """One authentication scheme that a registry accepts, with its parameters."""

    scheme: str  # in lower case, as are the names of its parameters
    parameters: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, header: str) -> "Challenge | None":
        """Return the header's Bearer challenge, or else its Basic one, or else None."""
        challenges: list[Challenge] = []
        # A quoted value may hold commas, so the header cannot simply be split at them.
        for piece in _PIECE.finditer(header):
            name, quoted, bare = piece.groups()
            if quoted is None and bare is None:  # a word with no value starts a challenge
                challenges.append(cls(name.lower()))
            elif challenges:
                value = bare or re.sub(r"\\(.)", r"\1", quoted or "")
                challenges[-1].parameters[name.lower()] = value
        usable = [found for found in challenges if found.scheme == "bearer" and found.realm]
        usable += [found for found in challenges if found.scheme == "basic"]
        return usable[0] if usable else None

    @property
    def realm(self) -> str:
        """The URL of the server that issues bearer tokens."""
        return self.parameters.get("realm", "")

    @property
    def scopes(self) -> list[str]:
        """The permissions that a token must have, such as `repository:a/b:pull`."""
        return self.parameters.get("scope", "").split()
