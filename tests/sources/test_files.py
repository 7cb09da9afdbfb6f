"""Sources that are files: releases on an index, wheels at a URL, and archives."""

import io
import tarfile

import pytest

from kmatrix.errors import InputError, UnreachableError
from kmatrix.matrix.source import Source
from kmatrix.sources import Fetcher, archive, releases
from kmatrix.sources.wheels import best_wheel
from tests.support import servers
from tests.support.sources import open_source


def make_tar(path, members):
    """Write a .tar.gz. In `members`, bytes are a file's content and text is a link's target."""
    with tarfile.open(path, "w:gz") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
            else:
                info.size = len(content)
            tar.addfile(info, None if info.issym() else io.BytesIO(content))
    return path


@pytest.fixture(autouse=True)
def own_index(index, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", index.url)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", " ")


def release(text, tmp_path, **more):
    return Source("pypi", text, tmp_path, "matrix.yaml:7", **more)


def test_the_sdist_is_preferred_and_its_top_folder_dropped(index, store, tmp_path):
    index.add(make_tar(tmp_path / "both_ways-1.0.tar.gz", {"both-1.0/setup.py": b"x"}))
    index.add_wheel("both_ways", "1.0")
    fetcher, source = Fetcher(store), release("Both.Ways==1.0.0", tmp_path)
    entry = fetcher.resolve(source)
    assert [file["name"] for file in entry["files"]] == ["both_ways-1.0.tar.gz"]
    assert (fetcher.tree(source, entry).path / "setup.py").read_text() == "x"
    wheels = fetcher.resolve(release("both-ways==1.0", tmp_path, format="wheel"))["files"]
    assert [file["name"] for file in wheels] == ["both_ways-1.0-py3-none-any.whl"]


def test_a_second_read_asks_the_index_nothing(index, store):
    index.add_wheel("once", "1.0")
    first = open_source("once==1.0", store)
    index.requests.clear()
    assert (open_source("once==1.0", store), index.requests) == (first, [])


def test_bytes_that_differ_from_the_lock_are_refused(index, store, tmp_path):
    path, source = index.add_wheel("swapped", "1.0"), release("swapped==1.0", tmp_path)
    entry = Fetcher(store).resolve(source)
    good = path.read_bytes()
    stored = releases.file(source, entry, path.name, store)
    stored.write_bytes(good[:-1])  # damage in the store is mended
    assert releases.file(source, entry, path.name, store).read_bytes() == good

    stored.unlink()
    path.write_bytes(good + b"!")
    with pytest.raises(InputError, match=f"but {entry['files'][0]['sha256']} is expected"):
        releases.file(source, entry, path.name, store)
    assert not list(store.path("downloads").glob("*/*"))


def test_a_wheels_url_is_locked_by_hash_and_without_its_password(index, store, tmp_path):
    path = index.add_wheel("direct", "1.0")
    source = Source("wheel", f"{index.url}/direct/{path.name}", tmp_path, "here")
    assert Fetcher(store).resolve(source)["files"][0]["name"] == path.name
    assert index.password not in f"{source.spec} {source.label}"
    with pytest.raises(InputError, match="is expected"):
        Fetcher(store).resolve(Source("wheel", source.location, tmp_path, "here", sha256="0" * 64))


def test_a_folder_of_files_serves_as_an_index(index, store, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index.add_wheel("linked", "1.0").parent))
    assert (open_source("linked==1.0", store).path / "linked" / "__init__.py").exists()


def test_absent_and_down_are_different_answers(index, store, monkeypatch):
    index.add_wheel("known", "1.10")
    with pytest.raises(InputError, match=r"did you mean '1\.10'"):
        open_source("known==1.11", store)
    with pytest.raises(InputError, match="has no project 'unknown'"):
        open_source("unknown==1", store)
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hidden@127.0.0.1:{servers.free_port()}")
    with pytest.raises(UnreachableError, match=r"index http://127\S+ cannot be reached"):
        open_source("known==1.10", store)


@pytest.mark.parametrize(
    "members",
    [
        {"../out": b""},
        {"/out": b""},
        {"a": b"", "link": "/etc"},
        {"top/a": b"", "top/link": "../out"},
        {"link": "..", "link/out": b"x"},
        {"link": "a/up/..", "a/up": ".."},  # the first link leads out only through the second
        {"../out/../tree.unpacking/a": b""},  # ends inside, but its parents are outside
    ],
)
def test_an_archive_cannot_leave_its_folder(tmp_path, members):
    (tmp_path / "in").mkdir()
    with pytest.raises(InputError, match=r"leaves the archive's folder|claim one path"):
        archive.unpack(make_tar(tmp_path / "a.tar.gz", members), tmp_path / "in" / "tree")
    assert not [*tmp_path.glob("out"), *tmp_path.glob("in/out")]


def test_an_archive_that_is_cut_or_too_large_is_refused(tmp_path, monkeypatch):
    path = make_tar(tmp_path / "a.tar.gz", {"a": b"x" * 2000})
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than"):
        archive.unpack(path, tmp_path / "large")
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InputError, match="not a whole tar or zip"):
        archive.unpack(path, tmp_path / "cut")


def test_the_best_wheel_respects_python_cpu_and_glibc():
    tags = [
        "py3-none-manylinux2014_aarch64",
        "cp310-abi3-manylinux_2_28_x86_64",
        "cp312-cp312-manylinux_2_39_x86_64",
    ]
    names = [f"a-1-{tag}.whl" for tag in tags]
    assert best_wheel(names, (3, 12), "x86_64", 39) == names[2]
    assert best_wheel(names, (3, 12), "x86_64", 35) == names[1]
    assert best_wheel(names, (3, 12), "aarch64", 35) == names[0]
    assert best_wheel(names, (3, 12), "x86_64", 17) is None
