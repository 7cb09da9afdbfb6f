"""Resolve and fetch sources that are files: a release's sdist or wheels, or a wheel's URL.

`index` and `packaging.utils` are imported inside functions. Together they more than double the time
that this package takes to import, and most runs find all that they need in the store.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.errors import InputError, UnreachableError
from kmatrix.host.pip import pip_variables
from kmatrix.matrix.source import Entry, Source, is_remote, stated_hash, url_file_name
from kmatrix.store import Store, digest, file_digest

if TYPE_CHECKING:
    from kmatrix.sources.index import Link


def resolve(source: Source, store: Store) -> Entry:
    """Return a release's lock entry, which names its sdist or else all of its wheels.

    The sdist is preferred because it is compiled against the base. `format` overrides that.
    """
    sdists, wheels = _sdists_and_wheels(source)
    links = {"sdist": sdists, "wheel": wheels, "": sdists or wheels}[source.format]
    if not links:
        hint = "patches need an sdist" if source.patches else "remove `format`"
        raise InputError(f"{source.where}: {source.location} has no {source.format}", hint=hint)
    return {"files": [_file_entry(link, source, store) for link in links]}


def smallest(source: Source, store: Store) -> Entry:
    """Return an entry with a release's smallest file, for callers that only read its code.

    A release never changes, so the choice is cached in the store.
    """
    cache_path = ("releases", f"{digest([source.location, pip_variables()])[:24]}.json")
    if entry := store.read_json(*cache_path):
        return dict(entry)
    from kmatrix.sources import index

    sdists, wheels = _sdists_and_wheels(source)
    linux = [link for link in wheels if "linux" in link.filename and "x86_64" in link.filename]
    links = sdists + (linux or wheels)[-1:]  # each size costs a request, so one wheel is compared
    link = min(links, key=lambda link: index.size_of(link.url) or float("inf"))
    entry = {"files": [_file_entry(link, source, store)]}
    store.write_json(*cache_path, value=entry)
    return entry


def resolve_url(source: Source, store: Store) -> Entry:
    """Download the wheel at a URL, and return its lock entry."""
    from kmatrix.sources import index

    name = wheel_name(url_file_name(source.address), source)
    stated = source.sha256 or stated_hash(source.address)
    path = index.download(source.address, name, stated, store, source.where)
    return {"files": [{"name": name, "sha256": path.parent.name}]}


def file(source: Source, entry: Entry, name: str, store: Store) -> Path:
    """Return the path of one of an entry's files, downloading it if it is missing or damaged."""
    sha256 = next(listed["sha256"] for listed in entry["files"] if listed["name"] == name)
    path = store.path("downloads", sha256, name)
    with store.lock("downloads", sha256):
        if path.is_file() and file_digest(path) == sha256:
            return path
        from kmatrix.sources import index

        if source.kind != "pypi":
            url = source.address if is_remote(source.address) else Path(source.address).as_uri()
        else:
            links = index.release_files(source.location, source.where)
            if name not in links:
                raise InputError(f"{source.where}: the package index no longer has {name}")
            url = links[name].url
        return index.download(url, name, sha256, store, source.where)


def wheel_name(name: str, source: Source) -> str:
    """Return `name` if it is a valid file name for a wheel, and raise InputError otherwise."""
    from packaging.utils import InvalidWheelFilename, parse_wheel_filename

    try:
        parse_wheel_filename(name)
    except InvalidWheelFilename as error:
        raise InputError(f"{source.where}: {name!r} is not a wheel's file name") from error
    return name


def _sdists_and_wheels(source: Source) -> tuple[list["Link"], list["Link"]]:
    """Return the links to a release's first sdist and to its wheels, sorted by name."""
    from kmatrix.sources import index

    by_name = index.release_files(source.location, source.where)
    links = [by_name[name] for name in sorted(by_name)]
    sdists = [link for link in links if not link.is_wheel]
    return sdists[:1], [link for link in links if link.is_wheel]


def _file_entry(link: "Link", source: Source, store: Store) -> dict[str, str]:
    """Return a file's name and hash for the lock. Download it only if the index has no hash."""
    from kmatrix.sources import index

    sha256 = (link.hashes or {}).get("sha256") or stated_hash(link.url)
    if not sha256:
        sha256 = index.download(link.url, link.filename, None, store, source.where).parent.name
    if not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
        message = f"the package index gives {sha256[:80]!r} as the SHA-256 of {link.filename}"
        raise UnreachableError(f"{source.where}: {message}")
    return {"name": link.filename, "sha256": sha256.lower()}
