"""How this host reaches its mirrors, packed as one BuildKit secret for docker/steps/online.sh."""

import contextlib
import io
import os
import shlex
import tarfile
from pathlib import Path

from kmatrix.host import apt
from kmatrix.host.pip import pip_settings

_INSIDE = "/run/kmatrix"
_PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "no") for case in (str, str.upper)]
_TRUST = ("PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO")


def _pip_variables(index: str | None) -> dict[str, str]:
    """The host's folders and constraints are left out: they do not exist inside a build."""
    settings = pip_settings()

    def urls(name: str) -> list[str]:
        return [word for word in settings.words(name) if word.startswith(("http://", "https://"))]

    values = {
        "PIP_INDEX_URL": urls("index-url"),
        "PIP_EXTRA_INDEX_URL": urls("extra-index-url") + ([index] if index else []),
        "PIP_FIND_LINKS": urls("find-links"),
        "PIP_TRUSTED_HOST": settings.words("trusted-host"),
        "PIP_PROXY": settings.words("proxy"),
        "PIP_RETRIES": settings.words("retries"),
        "PIP_TIMEOUT": settings.words("timeout", "default-timeout")[:1],
        "PIP_NO_INDEX": ["1"] * (settings.no_index and not index),
    }
    return {name: " ".join(words) for name, words in values.items() if words}


def write(folder: Path, index: str | None) -> Path:
    settings = pip_settings()
    variables = {name: os.environ[name] for name in _PROXIES if name in os.environ}
    variables |= _pip_variables(index) | {"APT_CONFIG": f"{_INSIDE}/apt.conf"}
    if mirror := apt.debian_mirror():
        variables["KMATRIX_DEBIAN_MIRROR"] = mirror
    apt_lines = list(apt.settings())
    files: dict[str, bytes] = {}

    def lend(name: str, path: str | Path | None, *names: str) -> bool:
        with contextlib.suppress(OSError):
            if path:
                files[name] = Path(path).expanduser().read_bytes()
                variables.update(dict.fromkeys(names, f"{_INSIDE}/{name}"))
        return name in files

    if lend("ca.pem", settings.certificates, *_TRUST):
        apt_lines.append(f'Acquire::https::CaInfo "{_INSIDE}/ca.pem";')
    lend("client.pem", settings.values.get("client-cert"), "PIP_CLIENT_CERT")
    lend("netrc", os.environ.get("NETRC", "~/.netrc"), "NETRC")
    files["apt.conf"] = "".join(f"{line}\n" for line in apt_lines).encode()
    files["env.sh"] = "".join(
        f"export {k}={shlex.quote(v)}\n" for k, v in variables.items()
    ).encode()

    path = folder / "network.tar.gz"
    path.touch()
    path.chmod(0o600)  # for bake it stays in the working folder
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path
