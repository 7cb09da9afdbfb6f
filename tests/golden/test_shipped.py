"""The fingerprints of the shipped cells that the lock resolves.

A fingerprint moves when a recipe, a base or a step script is edited, even in a comment, and every
user then rebuilds that cell. Change a value here only when that is meant.
"""

import shutil
from pathlib import Path

from tests.support.pinned import here
from tests.support.workspace import ROOT

FINGERPRINTS = {
    "aiter-0.1.7-rocm7.2-debian": "a122fb0c8a35",
    "aiter-0.1.7-rocm6.4-debian": "ca3e7080a86b",
    "deepgemm-vllm0.35-cuda13.2-debian": "f36d73b55c03",
    "deepgemm-2.8.2-cuda13.0-debian": "badfad922763",
    "deepgemm-sgl0.1.0-cuda13.0-debian": "c339c02ba792",
    "deepgemm-vllm0.22-cuda13.0-debian": "a766b0a23a39",
    "flashinfer-vllm0.22-cuda13.0-debian": "e20409c33672",
    "flashinfer-vllm0.35-cuda13.2-debian": "96835b1818bc",
    "flashinfer-sglang0.5.12-cuda13.0-debian": "da06535ad9a6",
    "vllm0.22-cuda13.0-debian": "ae093347e0fd",
    "vllm0.35-cuda13.2-debian": "97491ba806a9",
    "sglang0.5.12-cuda13.0-debian": "4110e154f7c7",
}


def test_the_shipped_cells_keep_their_fingerprints(workspace):
    for name in ("matrix.yaml", "matrix.lock"):
        shutil.copy(ROOT / name, workspace.folder)
    shutil.copytree(ROOT / "models", workspace.folder / "models")
    # What a machine that bootstrapped its Debian roots remembers of them.
    shutil.copytree(Path(__file__).with_name("format1") / "store", workspace.folder / "store")
    cells = here(workspace, "list", "--json").cells
    # A warm cell's moves with any edit of the code that runs an engine.
    cells = {name: cell for name, cell in cells.items() if "warm" not in cell}
    found = {name: cell["fingerprint"] for name, cell in cells.items() if cell["fingerprint"]}
    assert found == FINGERPRINTS
