"""Find the functions and the Triton kernels of AITER that an engine's uses lead to."""

import contextlib
import dis
import inspect
import pkgutil
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any

from triton.runtime import KernelInterface

from probe import library

# The Triton modules that vLLM and SGLang import, by the file's name alone, since commits move them
# between folders.
_ENGINES_MODULES = """
    activation batched_gemm_a16wfp4 batched_gemm_afp4wfp4_pre_quant batched_gemm_bf16
    batched_gemm_a8w8_a_per_token_group_prequant_w_per_batched_tensor_quant fp8_mqa_logits
    fused_add_rmsnorm_pad fused_fp8_quant fused_kv_cache fused_mxfp4_quant fused_qk_concat
    gather_kv_b_proj gemm_a16w16 gemm_a16w16_atomic gemm_a8w8 gemm_a8w8_blockscale gemm_a8wfp4
    gemm_afp4wfp4 gemm_afp4wfp4_pre_quant_atomic mha moe_op_gemm_a8w4 pa_mqa_logits quant quant_moe
    rmsnorm rope routing softmax unified_attention
""".split()  # noqa: SIM905


@dataclass
class Reach:
    """The code of AITER that some names lead to."""

    functions: list[FunctionType] = field(default_factory=list)
    kernels: set[str] = field(default_factory=set)  # those that Python code launches
    jitted: set[str] = field(default_factory=set)  # those, and the functions that they call


def _function_of(kernel: Any) -> FunctionType:
    """Return the Python function that a kernel was made from."""
    while not isinstance(kernel, FunctionType):  # an autotuner or heuristics may be around the JIT
        kernel = kernel.fn
    return kernel


def kernel_name(kernel: Any) -> str:
    """Return a kernel's name, with its module."""
    function = _function_of(kernel)
    return f"{function.__module__}.{function.__name__}"


def _add_jitted(kernel: Any, names: set[str]) -> None:
    """Add to `names` a kernel of AITER's, and the jitted functions that it calls."""
    function = _function_of(kernel)
    if kernel_name(kernel) not in names and _is_aiters(function.__module__):
        names.add(kernel_name(kernel))
        for value in _mentioned(function):
            if isinstance(value, KernelInterface):
                _add_jitted(value, names)


def entry_points() -> list[str]:
    """Return the public functions of the Triton modules that vLLM and SGLang import."""
    package = library.locations("aiter")[0]
    symbols = []
    for path in sorted(package.glob("ops/triton/**/*.py")):
        if path.stem in _ENGINES_MODULES and "_triton_kernels" not in path.parts:
            module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            names = re.findall(r"(?m)^def ([a-z]\w*)", path.read_text())
            symbols += [f"{module}.{name}" for name in names]
    return symbols


def follow(symbols: Sequence[str]) -> Reach:
    """Return what these dotted names lead to.

    Every name that a function's code mentions is followed, whichever branch a model would take.
    """
    waiting = []
    for symbol in symbols:
        # What is missing or does not load is reported by `contract` and by `imports`.
        with contextlib.suppress(Exception):
            waiting.append(pkgutil.resolve_name(symbol))
    reach, seen = Reach(), {}
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value  # kept, so that its id is not used again
        if isinstance(value, KernelInterface):
            reach.kernels.add(kernel_name(value))
            _add_jitted(value, reach.jitted)
        elif isinstance(value, FunctionType):
            # A decorator's wrapper holds the function that it wraps.
            waiting += _closure(value)
            if _is_aiters(value.__globals__.get("__name__", "")):
                reach.functions.append(value)
                waiting += _mentioned(value)
        elif inspect.isclass(value) and _is_aiters(value.__module__):
            waiting += [*vars(value).values(), *value.__bases__]
        elif not isinstance(value, ModuleType):
            waiting.append(inspect.getattr_static(value, "__wrapped__", None))
            waiting.append(value.__func__ if isinstance(value, staticmethod) else None)
    return reach


def _is_aiters(module: str) -> bool:
    return module.partition(".")[0] == "aiter"


def _closure(function: FunctionType) -> Iterator[Any]:
    """Yield the values that a function has captured."""
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            yield cell.cell_contents


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _mentioned(function: FunctionType) -> list[Any]:
    """Return the globals that a function names, and what it names in AITER's modules."""
    codes = list(_with_nested(function.__code__))
    names = {name for code in codes for name in code.co_names}
    for code in codes:
        for instruction in dis.get_instructions(code):
            if instruction.opname == "IMPORT_NAME":
                _load_late_import(function, instruction.argval)
    package = function.__globals__.get("__package__")
    imported = [sys.modules.get(each) for name in names for each in (name, f"{package}.{name}")]
    found = [*imported, *(function.__globals__.get(name) for name in names)]
    searched = set()
    for value in found:  # the list grows, to follow `aiter.ops.triton.gemm`
        if isinstance(value, ModuleType) and _is_aiters(value.__name__) and value not in searched:
            searched.add(value)
            found.extend(vars(value).get(name) for name in names)
    return found


def _load_late_import(function: FunctionType, name: str) -> None:
    """Load a module of AITER that a function imports when it is called."""
    with contextlib.suppress(Exception):
        module = name if _is_aiters(name) else f".{name}"
        import_module(module, function.__globals__["__package__"])
