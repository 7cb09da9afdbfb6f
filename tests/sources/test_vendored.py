"""A pin that is a package inside another distribution's wheel."""

import zipfile
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.errors import InputError
from kmatrix.matrix.source import Source
from kmatrix.sources import Fetcher, source_key, vendored
from kmatrix.sources.wheels import Wheel
from tests.tiny.source.make_wheel import write_wheel

FILES = {
    "host/__init__.py": b"",
    "host/copies/lib/__init__.py": b"VALUE = 1",
    "host/copies/lib/_C.so": b"code",
    "host/copies/library/__init__.py": b"another package",
    "host/copies/other/__init__.py": b"",
}
TAG = "cp38-abi3-manylinux_2_28_x86_64"


def source_of(wheel, package="host.copies.lib"):
    return Source("wheel", str(wheel), wheel.parent, "matrix.yaml:7", vendored=package)


def test_the_package_becomes_a_wheel_and_a_tree_of_its_own(tmp_path, store):
    source = source_of(write_wheel(tmp_path, "my_host", "2.0+cu13", FILES, ["huge"], TAG))
    fetcher = Fetcher(store)
    entry = fetcher.resolve(source)
    wheel = Wheel.read(fetcher.file(source, entry, entry["files"][0]["name"]))
    assert wheel.path.name == f"lib-0+my.host.2.0-{TAG}.whl"
    assert (wheel.requires, sorted(wheel.files)) == ((), ["lib/_C.so", "lib/__init__.py"])
    assert (fetcher.open(source).path / "lib/__init__.py").read_text() == "VALUE = 1"
    others = [replace(source, vendored=name) for name in ("", "host.copies.other")]
    assert len({source_key(each, entry) for each in (source, *others)}) == 3


def test_a_package_that_the_wheel_lacks_is_named_with_the_nearest(tmp_path, store):
    source = source_of(write_wheel(tmp_path, "host", "1", FILES), "host.copy.other")
    with pytest.raises(InputError, match=r"matrix.yaml:7: .* has no package host.copy.other") as e:
        Fetcher(store).open(source)
    assert e.value.hint == "did you mean 'host.copies.other'?"


NAMES = st.from_regex(r"[a-z ,\"é]{1,5}(/[a-z]{1,3}){0,2}\.py", fullmatch=True)


@given(st.dictionaries(NAMES, st.binary(max_size=20), max_size=6))
def test_any_files_arrive_unchanged_and_the_same_input_gives_the_same_bytes(tmp_path_factory, own):
    own = own | {"__init__.py": b""}
    folder = tmp_path_factory.mktemp("vendored")
    files = {"host/beside.py": b""} | {f"host/copies/lib/{n}": data for n, data in own.items()}
    carrier, made = write_wheel(folder, "host", "1", files), []
    for name in ("first", "second"):
        (folder / name).mkdir()
        vendored.repack(carrier, source_of(carrier), folder / name)
        made += (folder / name).iterdir()
    assert made[0].read_bytes() == made[1].read_bytes()
    with zipfile.ZipFile(made[0]) as wheel:
        found = {name: wheel.read(name) for name in Wheel.read(made[0]).files}
    assert found == {f"lib/{name}": data for name, data in own.items()}
