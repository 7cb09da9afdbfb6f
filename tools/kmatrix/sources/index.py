"""Release files from the user's package indexes, and any file by its hash."""

import hashlib
import ssl
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx2
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from unearth import Link as Link  # exported, as the type of what this module returns
from unearth import PackageFinder, collector
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from kmatrix.errors import InputError, MachineError, UnreachableError, suggest
from kmatrix.host import process
from kmatrix.host.pip import pip_settings
from kmatrix.matrix.source import without_credentials
from kmatrix.store import Store

_ATTEMPTS, _PAUSE = 3, 0.5
# Some servers call a .tar.gz gzip-encoded, and its hash is of the bytes as they are stored.
_AS_STORED = {"Accept-Encoding": "identity"}


def _index_urls() -> list[str]:
    settings = pip_settings()
    if settings.no_index:
        return []
    main = settings.words("index-url") or [each["url"] for each in PackageFinder().sources]
    return main + settings.words("extra-index-url")


@contextmanager
def _client() -> Iterator[Any]:  # unearth's client does not fit its own protocol's types
    settings = pip_settings()
    context = ssl.create_default_context()
    if settings.certificates:
        context.load_verify_locations(settings.certificates)
    if own := settings.values.get("client-cert"):
        context.load_cert_chain(own)
    timeout = float(next(iter(settings.words("timeout", "default-timeout")), 30))
    trusted = settings.words("trusted-host")
    # unearth's own way to a trusted host passes by the proxy.
    mounts = {
        f"{scheme}://{host}": httpx2.HTTPTransport(verify=False, proxy=_proxy(scheme, host))
        for host in trusted
        for scheme in ("http", "https")
    }
    with PyPIClient(
        trusted_hosts=trusted,
        mounts=mounts,
        proxy=_proxy(),
        verify=context,
        timeout=timeout,
        follow_redirects=True,
    ) as client:
        client.auth = MultiDomainBasicAuth(prompting=False, index_urls=_index_urls())
        yield client


def _proxy(scheme: str = "", host: str = "") -> str | None:
    """pip's own setting; or else, given a host, the environment's for it."""
    found = pip_settings().values.get("proxy")
    if not found and host and not proxy_bypass(host):
        found = getproxies().get(scheme) or getproxies().get("all")
    return found if not found or "://" in found else f"http://{found}"


def _link(place: str) -> Link:
    return Link(place) if "://" in place else Link.from_path(Path(place).expanduser().absolute())


def _page(client: Any, link: Link) -> collector.IndexPage:
    for attempt in range(1, _ATTEMPTS):
        try:
            return collector.fetch_page(client, link)
        except collector.LinkCollectError as error:
            if not str(error).startswith("Server Error"):
                raise
        time.sleep(_PAUSE * attempt)
    return collector.fetch_page(client, link)


def _index_links(client: Any, index: str, name: str) -> list[Link]:
    root = index.rstrip("/") + "/"
    if (link := _link(f"{root}{name}/")).is_file:
        return list(collector.collect_links_from_location(client, link))
    try:
        page = _page(client, link)
        is_json = "json" in page.content_type
        return list((collector.parse_json_response if is_json else collector.parse_html_page)(page))
    except (collector.LinkCollectError, httpx2.HTTPError, ValueError) as error:
        # An index in a bucket, such as PyTorch's, says 403 of a project that it lacks.
        if "(404)" in str(error) or ("(403)" in str(error) and _lets_us_in(client, root)):
            return []
        message = f"the package index {without_credentials(index)} cannot be reached: {error}"
        raise UnreachableError(message, hint="`pip config list` shows what is used") from error


def _lets_us_in(client: Any, url: str) -> bool:
    with suppress(httpx2.HTTPError), client.stream("GET", url) as response:
        return bool(response.is_success)
    return False


def _links(name: str) -> tuple[list[Link], list[UnreachableError]]:
    links: list[Link] = []
    down: list[UnreachableError] = []
    with _client() as client:
        for index in _index_urls():
            try:
                links += _index_links(client, index, name)
            except UnreachableError as error:
                down.append(error)
        for place in pip_settings().words("find-links"):
            link = _link(place)
            try:
                links += collector.collect_links_from_location(client, link, expand=True)
            except httpx2.HTTPError as error:
                down.append(UnreachableError(f"{link.redacted} cannot be reached: {error}"))
    return links, down


def _version_of(filename: str, name: str) -> Version | None:
    parse = parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename
    try:
        found, version = parse(filename)[:2]
    except ValueError:
        return None
    return version if found == name and "/" not in filename else None


def release_files(release: str, where: str) -> dict[str, Link]:
    """The sdist and the wheels of NAME==VERSION, by file name."""
    given, _, number = release.partition("==")
    name = canonicalize_name(given)
    try:
        wanted = Version(number)
    except InvalidVersion as error:
        raise InputError(f"{where}: {number!r} is not a version") from error
    links, down = process.abandonable(partial(_links, name))
    versions = [(link, found) for link in links if (found := _version_of(link.filename, name))]
    if files := {link.filename: link for link, found in reversed(versions) if found == wanted}:
        return files
    if down:
        raise down[0]
    if not versions:
        raise InputError(f"{where}: the package index has no project {given!r}")
    hint = suggest(number, {str(found) for _, found in versions})
    raise InputError(f"{where}: the package index has no release {release}", hint=hint)


def versions(project: str, where: str) -> list[Version]:
    """A project's releases, oldest first, less those that are yanked."""
    name = canonicalize_name(project)
    links, down = _links(name)
    if down:  # what the other indexes offer may not be the newest
        raise down[0]
    kept = (link for link in links if not link.is_yanked)
    if not (found := {each for link in kept if (each := _version_of(link.filename, name))}):
        raise InputError(f"{where}: the package index has no project {project!r}")
    return sorted(found)


def is_reachable() -> bool:
    """False if pip is told to use no index; an error if one does not answer."""
    with _client() as client:
        for index in _index_urls():
            _index_links(client, index, "pip")
    return bool(_index_urls())


def size_of(url: str) -> int | None:
    try:
        with _client() as client, client.stream("GET", url, headers=_AS_STORED) as response:
            return int(response.headers["Content-Length"]) if response.is_success else None
    except (httpx2.HTTPError, KeyError, ValueError):
        return None


def download(url: str, name: str, sha256: str | None, store: Store, where: str) -> Path:
    """Store a file as downloads/SHA256/NAME. With a hash given, no other bytes are kept."""
    with store.scratch() as scratch:
        found = process.abandonable(partial(_transfer, url, scratch / name, where))
        if sha256 not in (None, found):
            message = f"{where}: {name} has the SHA-256 {found}, but {sha256} is expected"
            raise InputError(message, hint="if it was replaced on purpose, `kmatrix lock --update`")
        if not sha256 and name.endswith(".whl") and not zipfile.is_zipfile(scratch / name):
            # A login page, or a transfer that was cut. Its hash would go into the lock.
            raise UnreachableError(f"{where}: what came as {name} is not a whole wheel")
        folder = store.folder("downloads", found)
        return (scratch / name).replace(folder / name)


def _transfer(url: str, path: Path, where: str) -> str:
    shown = without_credentials(url.partition("?")[0])
    url, cause = url.partition("#")[0], ""
    for _ in range(_ATTEMPTS):
        hasher = hashlib.sha256()
        try:
            with _client() as client, client.stream("GET", url, headers=_AS_STORED) as response:
                if response.status_code in (404, 410):
                    raise InputError(f"{where}: there is no file at {shown}")
                if not response.is_success:
                    cause = f"HTTP {response.status_code}"
                    continue
                with path.open("wb") as file:
                    for chunk in response.iter_raw(1 << 20):
                        process.check_interrupt()
                        hasher.update(chunk)
                        file.write(chunk)
                return hasher.hexdigest()
        except httpx2.HTTPError as error:
            cause = without_credentials(str(error)) or type(error).__name__
        except OSError as error:
            raise MachineError(f"{path}: cannot be written: {error.strerror}") from error
    raise UnreachableError(f"{shown} cannot be downloaded: {cause}")
