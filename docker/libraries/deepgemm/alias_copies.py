"""Replace vLLM's own copy of DeepGEMM with an alias of the installed one.

vLLM prefers an installed `deep_gemm`, but some of its models import `vllm.third_party.deep_gemm`
directly. Both copies register the same operators with torch, so loading both aborts the process.
"""

import importlib.util
import shutil
import sys
from pathlib import Path

_ALIAS = '''\
"""kmatrix replaced this copy of DeepGEMM with an alias of the installed `deep_gemm`."""

import sys

import deep_gemm

for _name, _module in list(sys.modules.items()):
    if _name.partition(".")[0] == deep_gemm.__name__:
        sys.modules[__name__ + _name.removeprefix(deep_gemm.__name__)] = _module
'''


def engines() -> set[Path]:
    """Return vLLM's folder, also in an editable install, and every package that may be a fork."""
    spec = importlib.util.find_spec("vllm")
    folders = {Path(each) for each in (spec and spec.submodule_search_locations) or ()}
    for entry in sys.path[1:]:
        folders.update(init.parent for init in Path(entry).glob("*/__init__.py"))
    return folders


def main() -> None:
    for engine in sorted(engines()):
        copy = engine / "third_party" / "deep_gemm"
        if (copy / "__init__.py").exists():
            print(f"replacing {copy} with an alias of deep_gemm")
            if copy.is_symlink():
                copy.unlink()
            else:
                shutil.rmtree(copy)
            copy.mkdir()
            (copy / "__init__.py").write_text(_ALIAS)


if __name__ == "__main__":
    main()
