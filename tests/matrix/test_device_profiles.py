"""Profiles are found by name, and a wrong one is refused with its place and cause."""

import copy
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.errors import InputError
from kmatrix.matrix.device_attributes import ATTRIBUTE_IDS, PLACEMENT_ATTRIBUTES
from kmatrix.matrix.device_profiles import find_profile, known_profiles, validate
from tests.support.workspace import ROOT

H200 = find_profile("H200", ROOT).spec
ABSENT = object()


def changed(place, value):
    """Return the H200's profile with another value at a dotted place."""
    spec = inner = copy.deepcopy(H200)
    *parents, last = place.split(".")
    for key in parents:
        inner = inner[key]
    if value is ABSENT:
        del inner[last]
    else:
        inner[last] = value
    return spec


def write(beside, name, content):
    path = beside / "docker" / "devices" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def test_the_shipped_profiles(tmp_path):
    profiles = known_profiles(tmp_path)
    assert {name: (each.arch, each.is_captured) for name, each in profiles.items()} == {
        "B200": ("sm_100", False),
        "H100": ("sm_90", True),
        "H200": ("sm_90", True),
    }
    archs = ("sm_80", "sm_90", "sm_90a", "sm_100f", "sm_100a", "sm_103a", "gfx942")
    assert list(filter(profiles["H200"].runs, archs)) == ["sm_90", "sm_90a"]
    assert list(filter(profiles["B200"].runs, archs)) == ["sm_100f", "sm_100a"]


def test_a_captured_profile_has_every_attribute_of_the_model():
    assert sorted(ATTRIBUTE_IDS.values()) == list(range(1, len(ATTRIBUTE_IDS) + 1))
    assert H200["attributes"].keys() == ATTRIBUTE_IDS.keys() - set(PLACEMENT_ATTRIBUTES)


def test_a_users_own_hides_ours_in_any_letter_case(tmp_path):
    write(tmp_path, "h100.JSON", changed("name", "Mine"))
    assert find_profile("H100", tmp_path).spec["name"] == "Mine"
    assert list(known_profiles(tmp_path)) == ["B200", "h100", "H200"]
    write(tmp_path, "H100.json", H200)
    with pytest.raises(InputError, match="only in letter case"):
        find_profile("H100", tmp_path)


def test_an_unknown_name_is_told_the_known_ones(tmp_path):
    with pytest.raises(InputError, match=r"unknown device '\.\./H100'\n.*B200, H100, H200"):
        find_profile("../H100", tmp_path)


@pytest.mark.parametrize("name", ["MI300X", "mi355x", "gfx942", "AMD Instinct MI325X"])
def test_an_amd_gpu_is_not_offered_a_capture_that_cannot_work(tmp_path, name):
    with pytest.raises(InputError, match="only NVIDIA's can be simulated") as raised:
        find_profile(name, tmp_path)
    assert "--capture" not in str(raised.value)


def test_a_broken_profile_stops_only_those_who_ask_for_it(tmp_path):
    write(tmp_path, "mine.json", b"{")
    assert find_profile("h200", tmp_path).name == "H200"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    write(tmp_path, "mine.json", json.dumps(H200, indent=1).replace("\n", "\r\n").encode(encoding))
    assert find_profile("mine", tmp_path).spec == H200


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{\n"name": }', ":2: not valid JSON"),
        (b"\xff\x01{}", "can't decode"),
        (b"[" * 100_000, "recursion"),
        (b" " * 2_000_000, "larger than 1 MiB"),
        (b'{"name": 1, "name": 2}', "the key 'name' is given twice"),
        ([], "must be a JSON object"),
        (changed("version", 2), "version: is 2, and this kmatrix reads only 1"),
        (changed("arch", ABSENT), "lacks the key 'arch'"),
        (changed("total_memroy", 1), "did you mean 'total_memory'?"),
        (changed("name", 'two\n"lines"'), "name: must be 1 to 95 printable ASCII"),
        (changed("arch", "sm_90a"), "arch: must be an arch with no suffix"),
        (changed("arch", "sm_100"), "the attributes give compute capability 9.0"),
        (changed("total_memory", 80), "total_memory: must be a whole number from 1073741824"),
        (changed("driver_cuda_version", 13.0), "driver_cuda_version: must be a whole number"),
        (changed("origin.kind", "guessed"), "origin.kind: must be captured or documents"),
        (changed("attributes.WARP_SIZE", 32), "attributes.WARP_SIZE must be a JSON object"),
        (changed("attributes.WARP_SIZE", ABSENT), "WARP_SIZE is missing"),
        (
            changed("attributes.WARP_SIZE.value", 0),
            "WARP_SIZE.value: must be a whole number from 1",
        ),
        (changed("attributes.WARP_SIZE.id", 11), "WARP_SIZE.id: is 11, but the driver's is 10"),
        (changed("attributes.ECC_ENABLED.value", True), "not true"),
        (changed("attributes.NEW", {"id": 10, "value": 1}), "10 is also the id of WARP_SIZE"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_profile_is_refused(tmp_path, content, message):
    path = write(tmp_path, "mine.json", content)
    with pytest.raises(InputError) as raised:
        find_profile("mine", tmp_path)
    assert raised.value.message.startswith(str(path))
    assert message in raised.value.message


def test_a_name_that_cannot_be_in_a_tag_is_refused(tmp_path):
    write(tmp_path, "my gpu.json", H200)
    with pytest.raises(InputError, match="name the file with at most 40 letters"):
        known_profiles(tmp_path)


def test_a_link_that_leads_nowhere_is_refused(tmp_path):
    write(tmp_path, "H100.json", H200).with_name("mine.json").symlink_to(os.devnull + "-absent")
    with pytest.raises(InputError, match=r"mine\.json: cannot be read"):
        find_profile("mine", tmp_path)


_PLACES = [*H200, "origin.kind", "origin.detail", "attributes.WARP_SIZE", "attributes.WARP_SIZE.id"]
_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


@given(st.sampled_from(_PLACES), _VALUES)
def test_a_value_of_another_type_is_refused_by_its_key(place, value):
    with pytest.raises(ValueError, match=place.split(".")[0]):
        validate(changed(place, value))
