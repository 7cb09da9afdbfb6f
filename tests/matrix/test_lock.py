"""What `Lock.read` refuses, since a lock's values end up in commands and paths."""

import json

import pytest

from kmatrix.errors import InputError
from kmatrix.matrix.lock import Lock

SHA1, SHA256 = "a" * 40, "b" * 64
GIT = {"spec": {"git": "url"}, "commit": SHA1}
FILES = {"spec": {"pypi": "a==1"}, "files": [{"name": "a-1.tar.gz", "sha256": SHA256}]}


def read(tmp_path, content):
    (tmp_path / "matrix.lock").write_text(json.dumps(content))
    return Lock.read(tmp_path / "matrix.lock")


@pytest.mark.parametrize(
    ("section", "entry"),
    [
        ("images", "text"),
        ("images", {"digest": f"sha256:{SHA256}"}),
        ("images", {"spec": {}, "digest": f"sha256:{SHA256}\n"}),
        ("pip", {"spec": {}, "packages": ["--index-url=x"]}),
        ("sources", []),
        ("sources", GIT | {"commit": "--x"}),
        ("sources", GIT | {"reverts": ["main"]}),
        ("sources", FILES | {"spec": GIT["spec"]}),
        ("sources", FILES | {"files": []}),
        ("sources", FILES | {"files": [{"name": "../a", "sha256": SHA256}]}),
    ],
)
def test_a_damaged_entry_is_named(tmp_path, section, entry):
    with pytest.raises(InputError, match=f"the entry 'x' of {section} is damaged"):
        read(tmp_path, {"version": 1, section: {"x": entry}})


@pytest.mark.parametrize(
    ("content", "part"), [([], "the file"), ({}, "the file"), ({"version": 1, "pip": []}, "pip")]
)
def test_a_damaged_outline_is_named(tmp_path, content, part):
    with pytest.raises(InputError, match=f": {part} is damaged"):
        read(tmp_path, content)


def test_what_a_later_release_adds_is_kept(tmp_path):
    content = {"version": 1, "models": {"m": 1}, "sources": {"a": GIT | {"new": 1}, "b": FILES}}
    assert json.loads(read(tmp_path, content).text()) == content
