"""What users stored with a release must open in every later one. Never edit these samples."""

import json

from kmatrix.matrix.lock import lock_keys
from kmatrix.project.project import OfflineResolver, Project

MATRIX_1 = """\
version: 1
bases:
  b: {platform: cuda, image: "example.com/b:1", archs: sm_90a, apt: g++, pip: torch, epoch: 2}
libraries:
  deepgemm:
    git: https://example.com/deepgemm
    pins:
      p: {ref: v1, reverts: bbbbbbb, pip: extra, serves: e}
engines:
  e: {pypi: engine==1}
"""
_BASE = {"apt": ["g++"], "image": "example.com/b:1", "pip": ["torch"]}
LOCK_1 = {
    "version": 1,
    "images": {"b": {"digest": "sha256:" + "d" * 64, "spec": {"image": "example.com/b:1"}}},
    "pip": {
        "b": {"packages": ["torch==2.11.0"], "spec": _BASE},
        "deepgemm/p/b": {"packages": ["extra==1"], "spec": {"base": _BASE, "pip": ["extra"]}},
    },
    "sources": {
        "deepgemm/p": {
            "commit": "a" * 40,
            "describe": "v1-0-gaaaaaaaaa",
            "reverts": ["b" * 40],
            "tag": True,
            "spec": {"git": "https://example.com/deepgemm", "ref": "v1", "reverts": ["bbbbbbb"]},
        },
        "engines/e": {
            "files": [{"name": "engine-1.tar.gz", "sha256": "e" * 64}],
            "spec": {"pypi": "engine==1"},
        },
    },
}


def test_a_matrix_and_a_lock_of_format_1_open_whole(tmp_path, store):
    (tmp_path / "matrix.yaml").write_text(MATRIX_1)
    (tmp_path / "matrix.lock").write_text(json.dumps(LOCK_1))
    project = Project.open(tmp_path / "matrix.yaml", store)
    (cell,) = project.matrix.cells
    plan = OfflineResolver(project).plan(cell)
    assert (plan.root.identity, plan.libraries[0].entry["commit"]) == (
        "sha256:" + "d" * 64,
        "a" * 40,
    )
    assert (plan.base_packages, plan.libraries[0].packages) == (("torch==2.11.0",), ("extra==1",))
    project.lock.keep(lock_keys(project.matrix, cell))
    assert json.loads(project.lock.text()) == LOCK_1
