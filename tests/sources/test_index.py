"""Indexes as they are hosted, and settings as pip reads them."""

import gzip
import hashlib
import io
import json
import os
import tarfile

import pytest

from kmatrix.errors import InputError, UnreachableError
from kmatrix.host import retry
from kmatrix.matrix.source import Source
from kmatrix.sources import index, releases
from tests.support import servers

PAGE = (200, {"Content-Type": "text/html"}, b'<a href="a-1.0.tar.gz">a</a>')


@pytest.fixture(autouse=True)
def settings(monkeypatch, tmp_path):
    """Hide this host's pip and proxy settings, and return the path of pip's settings file."""
    for name in list(os.environ):
        if name.startswith("PIP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", " ")
    monkeypatch.setattr(retry, "FIRST_WAIT", 0)
    return tmp_path / "pip.conf"


def versions():
    return list(map(str, index.versions("a", "here")))


def test_a_403_means_no_such_project_only_if_the_indexs_root_is_readable(monkeypatch):
    pages = {"/main/a/": PAGE, "/bucket/": PAGE}
    with servers.answering(lambda asked: pages.get(asked.path, (403, {}, b""))) as address:
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{address}/main")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"http://{address}/bucket")
        assert versions() == ["1.0"]
        del pages["/bucket/"]
        with pytest.raises(UnreachableError, match="403"):
            versions()


def test_a_server_error_is_tried_again_and_a_damaged_page_is_an_error(monkeypatch):
    cut = (200, {"Content-Type": "application/vnd.pypi.simple.v1+json"}, b'{"files": [')
    answers = iter([(503, {}, b""), (502, {}, b""), PAGE, cut])
    with servers.answering(lambda _: next(answers)) as address:
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{address}")
        assert versions() == ["1.0"]
        with pytest.raises(UnreachableError, match=address):
            versions()


def test_an_sdist_that_is_served_as_gzip_encoded_keeps_its_bytes(store):
    packed = gzip.compress(b"a tar")
    with servers.answering(lambda _: (200, {"Content-Encoding": "gzip"}, packed)) as address:
        sha256 = hashlib.sha256(packed).hexdigest()
        path = index.download(f"http://{address}/a", "a-1.0.tar.gz", sha256, store, "here")
    assert path.read_bytes() == packed


@pytest.mark.parametrize(
    ("name", "trusted"),
    [("PIP_PROXY", ""), ("PIP_PROXY", "127.0.0.1"), ("http_proxy", "127.0.0.1")],
)
def test_the_proxy_is_used(monkeypatch, name, trusted):
    with (
        servers.answering(lambda _: (401, {}, b"")) as direct,
        servers.answering(lambda _: PAGE) as proxy,
    ):
        monkeypatch.setenv("PIP_INDEX_URL", f"http://{direct}")
        monkeypatch.setenv("PIP_TRUSTED_HOST", trusted)
        monkeypatch.setenv(name, proxy)
        assert versions() == ["1.0"]


def test_settings_may_be_empty_or_relative_and_the_working_folder_is_not_run(
    settings, tmp_path, monkeypatch
):
    settings.write_text("[install]\nno-index = y\nfind-links = files\n")
    monkeypatch.setenv("PIP_FIND_LINKS", "")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pip.py").write_text("raise SystemExit('the working folder was run')")
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a-2.0.tar.gz").touch()
    assert index.pip_settings().no_index
    assert versions() == ["2.0"]


def sdist():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        tar.addfile(tarfile.TarInfo("a-1.0/setup.py"))
    return gzip.compress(packed.getvalue(), mtime=0)  # the same bytes in every worker


SDIST = sdist()
HTML, JSON = PAGE[1], {"Content-Type": "application/vnd.pypi.simple.v1+json"}
LOGIN = b'<!DOCTYPE html><form action="/in?next=/a/"><input type="password"></form>'


@pytest.fixture
def resolve(monkeypatch, store, tmp_path):
    """Return a function that locks a==1.0 from an index which gives these answers in turn."""

    def run(*answers, setting="PIP_INDEX_URL"):
        remaining = iter(answers)
        with servers.answering(lambda _: next(remaining)) as address:
            monkeypatch.setenv(setting, f"http://{address}/")
            return releases.resolve(Source("pypi", "a==1.0", tmp_path, "here"), store)

    return run


@pytest.fixture
def waits(monkeypatch):
    noted = []
    monkeypatch.setattr(retry, "pause", noted.append)
    return noted


@pytest.mark.parametrize("setting", ["PIP_INDEX_URL", "PIP_FIND_LINKS"])
@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_gets_the_rest_that_it_asks_for(resolve, waits, monkeypatch, status, setting):
    def busy(retry_after):
        return status, {"Retry-After": retry_after}, b""

    monkeypatch.setenv("PIP_NO_INDEX", str(setting == "PIP_FIND_LINKS"))
    date = busy("Wed, 21 Oct 2015 07:28:00 GMT")
    answers = [busy(7), busy(8), date, PAGE, busy(9), (200, {}, SDIST)]
    entry = resolve(*answers, setting=setting)
    assert (entry["files"][0]["sha256"], waits) == (hashlib.sha256(SDIST).hexdigest(), [7, 8, 0, 9])


@pytest.mark.parametrize("before", [[], [PAGE]])
def test_the_wait_for_a_busy_server_is_bounded(resolve, waits, before):
    with pytest.raises(UnreachableError, match=r"HTTP 429; it asks for \d+ s"):
        resolve(*before, (429, {"Retry-After": "Wed, 21 Oct 2215 07:28:00 GMT"}, b""))
    assert waits == []
    with pytest.raises(UnreachableError, match=r"HTTP 429 \(6 tries\)"):
        resolve(*before, *[(429, {"Retry-After": 1}, b"")] * 6)


@pytest.mark.parametrize("page", [LOGIN, b'<p>Please <a href="/sso">sign in</a> to see a'])
def test_a_login_page_is_no_project_page(resolve, page):
    with pytest.raises(UnreachableError, match="asks for a login"):
        resolve((200, HTML, page))


@pytest.mark.parametrize("page", [b"", b"<html><body></body></html>", b"<h1>Links for a</h1>"])
def test_an_empty_project_page_is_no_login_page(resolve, page):
    with pytest.raises(InputError, match="has no project"):
        resolve((200, HTML, page))


@pytest.mark.parametrize(
    ("body", "cause"), [(LOGIN, "asks for a login"), (SDIST[:-12], "whole"), (b"", "whole")]
)
@pytest.mark.parametrize("sha256", [None, hashlib.sha256(SDIST).hexdigest()])
def test_only_a_whole_sdist_is_kept(store, body, cause, sha256):
    with (
        servers.answering(lambda _: (200, {}, body)) as address,
        pytest.raises(UnreachableError, match=cause),
    ):
        index.download(f"http://{address}/a", "a-1.0.tar.gz", sha256, store, "here")
    assert not store.path("downloads").exists()


@pytest.mark.parametrize(
    "document",
    [
        *([], None, {}, {"files": {}}, {"files": ["a"]}, {"files": [{"url": 1}]}),
        *(
            {"files": [{"url": "a-1.0.tar.gz", **fields}]}
            for fields in (
                {"hashes": ["x"]},
                {"hashes": {"sha256": 1}},
                {"hashes": {"sha256": "../x"}},
                {"upload-time": 1},
                {"upload-time": "soon"},
            )
        ),
    ],
)
def test_json_of_another_shape_is_the_indexs_fault(resolve, document):
    with pytest.raises(UnreachableError, match="the package index"):
        resolve((200, JSON, json.dumps(document).encode()))
