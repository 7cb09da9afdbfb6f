"""Indexes as they are hosted, and settings as pip reads them."""

import gzip
import hashlib
import os

import pytest

from kmatrix.errors import UnreachableError
from kmatrix.sources import index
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
    monkeypatch.setattr(index, "_PAUSE", 0)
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
