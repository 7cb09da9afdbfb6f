"""Sources that are files: an index's sdist or wheels, or a wheel's URL.

`index` is imported late: its HTTP stack is slow to load, and most runs find all in the store.
"""

from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qs, unquote, urlsplit

from kmatrix.errors import InputError
from kmatrix.matrix.source import Entry, Source, is_remote
from kmatrix.store import Store, digest, file_digest

if TYPE_CHECKING:
    from kmatrix.sources.index import Link


def resolve(source: Source, store: Store) -> Entry:
    """The sdist if there is one, since it is built against the base; else every wheel."""
    sdists, wheels = _offered(source)
    links = {"sdist": sdists, "wheel": wheels, "": sdists or wheels}[source.format]
    if not links:
        hint = "patches need an sdist" if source.patches else "remove `format`"
        raise InputError(f"{source.where}: {source.location} has no {source.format}", hint=hint)
    return {"files": [_described(link, source, store) for link in links]}


def smallest(source: Source, store: Store) -> Entry:
    """One file to read. A release never changes, so the choice is remembered."""
    from kmatrix.host.pip import pip_variables

    memo = ("releases", f"{digest([source.location, pip_variables()])[:24]}.json")
    if entry := store.read_json(*memo):
        return dict(entry)
    from kmatrix.sources import index

    sdists, wheels = _offered(source)
    linux = [link for link in wheels if "linux" in link.filename and "x86_64" in link.filename]
    links = sdists + (linux or wheels)[-1:]
    link = min(links, key=lambda each: index.size_of(each.url) or float("inf"))
    entry = {"files": [_described(link, source, store)]}
    store.write_json(*memo, value=entry)
    return entry


def resolve_url(source: Source, store: Store) -> Entry:
    from kmatrix.sources import index

    name = wheel_name(unquote(urlsplit(source.address).path).rpartition("/")[2], source)
    stated = source.sha256 or _stated_hash(source.address)
    path = index.download(source.address, name, stated, store, source.where)
    return {"files": [{"name": name, "sha256": path.parent.name}]}


def file(source: Source, entry: Entry, name: str, store: Store) -> Path:
    """One of an entry's files, checked against its hash."""
    sha256 = next(each["sha256"] for each in entry["files"] if each["name"] == name)
    path = store.path("downloads", sha256, name)
    with store.lock("downloads", sha256):
        if path.is_file() and file_digest(path) == sha256:
            return path
        from kmatrix.sources import index

        if source.kind != "pypi":
            url = source.address if is_remote(source.address) else Path(source.address).as_uri()
        elif link := index.release_files(source.location, source.where).get(name):
            url = link.url
        else:
            raise InputError(f"{source.where}: the package index no longer has {name}")
        return index.download(url, name, sha256, store, source.where)


def wheel_name(name: str, source: Source) -> str:
    from packaging.utils import InvalidWheelFilename, parse_wheel_filename

    try:
        parse_wheel_filename(name)
    except InvalidWheelFilename as error:
        raise InputError(f"{source.where}: {name!r} is not a wheel's file name") from error
    return name


def _offered(source: Source) -> tuple[list["Link"], list["Link"]]:
    from kmatrix.sources import index

    links = [link for _, link in sorted(index.release_files(source.location, source.where).items())]
    sdists = [link for link in links if not link.is_wheel]
    return sdists[:1], [link for link in links if link.is_wheel]


def _described(link: "Link", source: Source, store: Store) -> dict[str, str]:
    from kmatrix.sources import index

    sha256 = (link.hashes or {}).get("sha256") or _stated_hash(link.url)
    if not sha256:
        sha256 = index.download(link.url, link.filename, None, store, source.where).parent.name
    return {"name": link.filename, "sha256": sha256.lower()}


def _stated_hash(url: str) -> str | None:
    return next(iter(parse_qs(urlsplit(url).fragment).get("sha256", ())), None)
