"""Find the host's Debian mirror and apt settings, and fetch packages with them."""

import contextlib
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from kmatrix.errors import UnreachableError
from kmatrix.host import process
from kmatrix.matrix.source import without_credentials

_INHERITED = re.compile(
    r"Acquire::(Check-Valid-Until|Check-Date|Retries|ForceIPv[46]|https?::(Proxy|Timeout)(::\S+)?) "
)


@cache
def settings() -> list[str]:
    """Return the host's apt.conf lines that a build needs to reach the same mirror.

    They are only copied: kmatrix never relaxes one of apt's checks by itself.
    """
    if not shutil.which("apt-config"):
        return []
    lines = process.run(["apt-config", "dump"], timeout=30).text.splitlines()
    return [line for line in lines if _INHERITED.match(line) and not line.endswith(' "";')]


def debian_mirror() -> str | None:
    """Return $KMATRIX_DEBIAN_MIRROR, or else the mirror that the host's apt uses, if any."""
    return os.environ.get("KMATRIX_DEBIAN_MIRROR") or _configured_mirror()


def host_suite() -> str | None:
    """Return the code name of the host's Debian release, or None on another system."""
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return None
    return release.get("VERSION_CODENAME", "sid") if release.get("ID") == "debian" else None


@cache
def _configured_mirror() -> str | None:
    """Return the URL of the main Debian archive in the host's apt sources."""
    if not shutil.which("apt-get") or not host_suite():
        return None
    suites = (host_suite(), "stable", "testing", "unstable", "sid")
    fields = "$(REPO_URI) $(RELEASE) $(COMPONENT) $(ORIGIN)"
    # Only package lists that were fetched name their origin, and a new machine may have none.
    # So the second pass accepts a source whose origin is unknown.
    for needs_origin in (True, False):
        flags = [] if needs_origin else ["--no-release-info"]
        done = process.run(["apt-get", "indextargets", *flags, "--format", fields], timeout=30)
        for line in done.text.splitlines():
            uri, suite, component, *origin = line.split()
            if needs_origin and origin != ["Debian"]:
                continue
            if suite in suites and component == "main":
                return _first_listed(uri).rstrip("/")
    return None


def _first_listed(uri: str) -> str:
    """Return the first mirror in a `mirror+file:` list, and any other URI unchanged.

    Debian's cloud images name such a list, and the file does not exist inside a build.
    """
    if uri.startswith("mirror+file:"):
        with contextlib.suppress(OSError):
            listed = Path(unquote(urlsplit(uri).path)).read_text()
            return next(iter(re.findall(r"(?m)^https?://\S+", listed)), uri)
    return uri


def run(
    command: Sequence[str],
    doing: str,
    on_line: Callable[[str], None] = lambda _: None,
    cwd: Path | None = None,
) -> None:
    """Run apt, or a tool that runs it, and pass each line of output to `on_line`.

    A failure is an UnreachableError that names what we were `doing`. It is the mirror that stops
    these tools, so the failure says nothing about a cell.
    """
    done = process.run(command, timeout=1800, cwd=cwd, env={"LC_ALL": "C.UTF-8"})
    lines = f"{done.text}\n{done.stderr}".splitlines()
    for line in lines:
        on_line(line)
    if not done.ok:
        cause = next((line for line in lines if line.startswith("E: ")), lines[-1])
        raise UnreachableError(f"{doing} failed: {without_credentials(cause)}")


def unpack(packages: Sequence[str], suite: str, target: Path) -> None:
    """Download Debian packages and extract them into `target`.

    apt gets a temporary state folder, so this needs no root and leaves the host's apt alone.
    """
    doing = f"fetching {', '.join(packages)}"
    with tempfile.TemporaryDirectory() as temporary:
        state = Path(temporary)
        (state / "partial").mkdir()
        (state / "sources.list").write_text(f"deb {debian_mirror()} {suite} main\n")
        (state / "download").mkdir()
        options = {
            "Dir::State::Lists": state,
            "Dir::Cache": state,
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": os.devnull,
            "APT::Update::Error-Mode": "any",
            "APT::Get::List-Cleanup": "false",
        }
        command = ["apt-get", *(f"-o{key}={value}" for key, value in options.items())]
        run([*command, "update"], doing)
        wanted = [f"{name}/{suite}" for name in packages]
        run([*command, "download", *wanted], doing, cwd=state / "download")
        for package in (state / "download").glob("*.deb"):
            run(["dpkg", "--extract", str(package), str(target)], doing)
