"""What the checks need of a recipe, as plain values, so that they run where pydantic is not."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from kmatrix.errors import InputError
from kmatrix.records import CHECKS

Shape = tuple[str, dict[str, int]]  # a kernel's name, and some of its sizes

EXAMPLE_ARCHS = {"rocm": "gfx942", "cuda": "sm_90a"}  # each platform's most common one
_ARCH_PATTERNS = {"rocm": r"gfx[0-9a-f]{3,4}", "cuda": r"sm_\d{2,3}[af]?"}


@dataclass(frozen=True)
class PortableRecipe:
    name: str
    folder: Path
    files: dict[str, str]  # each one's hash
    spec: dict[str, Any]  # recipe.yaml, validated, with every default

    @property
    def module(self) -> str:
        return str(self.spec["module"])

    @property
    def platform(self) -> str:
        return str(self.spec["platform"])

    @property
    def modules(self) -> list[str]:
        return [self.module, *self.spec["owns"]]

    def job(self, check: str, archs: Sequence[str]) -> dict[str, Any]:
        """What the probe is told for one check, wherever it runs."""
        job = {
            "check": check,
            "module": self.module,
            "owns": self.modules,
            "archs": list(archs),
            "arch_variable": self.spec["arch_variable"],
            "preload": self.spec["preload"],
            "core": [],
            "timeout": self.spec["timeouts"].get(check, CHECKS[check].timeout),
        }
        job |= {"ahead": self.spec["ahead"]} if self.spec["ahead"] else {}
        optional = {
            "core": self.spec["core"],
            "scratch": self.spec["scratch"],
            "copies": self.spec["vendored"],
            "caches": self.spec["caches"],
        }
        return job | {key: optional[key] for key in CHECKS[check].job_keys}


def is_arch(platform: str, text: str) -> bool:
    return bool(re.fullmatch(_ARCH_PATTERNS[platform], text))


def cases_file(check: str) -> str:
    return f"checks/{check.replace('-', '_')}.py"


def crossed(kernel: str, sizes: Mapping[str, Sequence[int]]) -> list[Shape]:
    return [(kernel, dict(zip(sizes, each, strict=True))) for each in product(*sizes.values())]


def parse_shapes(text: str) -> list[Shape]:
    """`fp8_gemm m=1,64 n=7168`"""
    kernel, *words = text.split() or [""]
    sizes = [re.fullmatch(r"(\w+)=([1-9]\d{0,8}(?:,[1-9]\d{0,8})*)", word) for word in words]
    if not kernel.isidentifier() or not all(sizes):
        hint = "write the kernel's name and then sizes above 0, as in 'fp8_gemm m=1,64 n=7168'"
        raise InputError(f"{text!r} is not a kernel with sizes", hint=hint)
    return crossed(kernel, {m[1]: [int(n) for n in m[2].split(",")] for m in sizes if m})
