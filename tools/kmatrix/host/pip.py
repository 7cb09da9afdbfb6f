"""Read the user's pip settings by asking pip for them."""

import ast
import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kmatrix.errors import MachineError
from kmatrix.host import process


@dataclass(frozen=True)
class PipSettings:
    """The settings that `pip install` would use, by option name."""

    values: dict[str, str]

    def words(self, *names: str) -> list[str]:
        """Return the whitespace-separated values of the named options, in order."""
        return [word for name in names for word in self.values.get(name, "").split()]

    @property
    def no_index(self) -> bool:
        """Return whether pip is set to use only its find-links."""
        return self.values.get("no-index", "").lower() in ("1", "t", "true", "y", "yes", "on")

    @property
    def certificates(self) -> Path | None:
        """Return the bundle of certificate authorities that this host trusts."""
        import ssl  # it is slow to load, and `kmatrix list` imports this module

        named = [os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")]
        candidates = [self.values.get("cert"), *named, ssl.get_default_verify_paths().cafile]
        return next((Path(path) for path in candidates if path and Path(path).is_file()), None)


def pip_variables() -> tuple[tuple[str, str], ...]:
    """Return the PIP_* environment variables, in a form that can be a cache key."""
    return tuple(sorted(item for item in os.environ.items() if item[0].startswith("PIP_")))


def pip_settings() -> PipSettings:
    """Return pip's settings. pip is run again only when a PIP_* variable changes."""
    return _read(pip_variables())


@cache
def _read(_variables: tuple[tuple[str, str], ...]) -> PipSettings:
    """Run `pip config list` and parse it. The argument serves only as the cache key."""
    # PIP_QUIET would silence the listing. Without -P, Python imports from the working folder.
    command = [sys.executable, "-P", "-m", "pip", "config", "list"]
    done = process.run(command, timeout=60, env={"PIP_QUIET": "0"})
    if not done.ok:
        raise MachineError(f"pip cannot read its own settings: {done.stderr or done.text}")
    listed = dict(line.split("=", 1) for line in done.text.splitlines() if "=" in line)
    values = {}
    for section in ("global.", "install.", ":env:."):  # as in pip, later ones win unless empty
        for name, text in listed.items():
            if not name.startswith(section):
                continue
            value = ast.literal_eval(text)
            if value:
                values[name.removeprefix(section)] = value
    return PipSettings(values)
