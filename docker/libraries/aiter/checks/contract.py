"""Compile the Triton kernels that the engines reach, by calling AITER with launches turned off."""

import importlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest import SkipTest

import torch
from triton.runtime import Autotuner, JITFunction

from probe import elf
from probe.causes import describe
from probe.forks import fork_each

from ..triton_driver import Driver, activate
from .triton_kernels import names, reach, samples

_SECONDS = 300  # for one function's kernels
_COMPUTE_UNITS = {"gfx950": 256}
_DEFAULT_COMPUTE_UNITS = 304  # an MI300X's


class CompilingDriver(Driver):
    """A stand-in driver that is enough to compile.

    Triton asks for the device and the stream before it compiles, and then uses neither.
    """

    def get_current_device(self) -> int:
        """Return the first GPU."""
        return 0

    def get_current_stream(self, device: int) -> int:
        """Return the default stream."""
        return 0


def check_triton_kernels(context: Any) -> None:
    """Fail for each Triton kernel that the engines reach and that does not compile."""
    importlib.import_module("aiter")
    reached = reach.follow(context.used)
    for kernel in names.scan(context.arch):
        if kernel.cannot_compile and kernel.name in reached.jitted:
            context.fail(kernel.name, kernel.complaint)
    arguments = samples.for_arch(context.arch)
    functions = {
        f"{each.__module__}.{each.__name__}": each
        for each in reached.functions
        if each.__name__ in arguments and ".triton." in each.__module__
    }

    def call(name: str) -> list[str]:
        function = functions[name]
        return _compile(context.arch, function, arguments[function.__name__])

    compiled: set[str] = set()
    for name, result in fork_each(context, call, sorted(functions), _SECONDS).items():
        if result["status"] == "failed":
            context.fail(name, result["reason"])
        elif result["status"] == "skipped":
            context.note(f"no signature could be had from {name}: {result['reason']}")
        compiled.update(result.get("value", ()))
    count, total = len(compiled), len(reached.kernels | compiled)
    context.share("Triton kernels that engines reach and that compiled", count, total)
    note = f"{count} of the {total} Triton kernels that engines reach compiled for {context.arch}"
    if count < total:
        note += "; the rest were not tried, unless they are listed as failures"
    context.note(note)


def _compile(arch: str, function: Callable[..., Any], arguments: dict[str, Any]) -> list[str]:
    """Call a function so that its kernels are compiled and not launched, and return their names.

    This patches Triton and torch for good, so it is called in a fork.
    """
    compiled: list[str] = []
    errors: list[tuple[str, Exception]] = []
    launch = JITFunction.run

    def compile_only(kernel: Any, *given: Any, warmup: bool, **named: Any) -> Any:
        try:
            result = launch(kernel, *given, warmup=True, **named)
            targets = elf.Elf(result.asm["hsaco"]).device_code()
            if arch not in targets:
                raise AssertionError(f"the code object is for {', '.join(targets)}, not {arch}")
        except Exception as error:
            errors.append((kernel.fn.__name__, error))
            raise
        compiled.append(reach.kernel_name(kernel))
        return result

    def first_candidate(tuner: Any, *given: Any, **named: Any) -> Any:
        """Take an autotuner's first configuration, since none can be timed."""
        return tuner.fn.run(*given, **named, **tuner.configs[0].all_kwargs())

    JITFunction.run, Autotuner.run = compile_only, first_candidate
    _pretend_a_gpu(arch)
    try:
        function(**arguments)
    except Exception as error:
        # Only the compiler's own errors are the library's. Any other may be our sample's.
        if not errors and not compiled:
            raise SkipTest(describe(error)) from error
    if errors:
        name, failure = errors[0]
        raise AssertionError(f"{name} does not compile: {_last_cause(failure)}")
    return compiled


def _last_cause(error: BaseException) -> str:
    """Return the innermost message of a compiler's error.

    Triton wraps an error once for each nested call, and starts each message with source code.
    """
    while error.__cause__:
        error = error.__cause__
    return getattr(error, "error_message", None) or describe(error)


def _pretend_a_gpu(arch: str) -> None:
    """Answer what Triton and AITER's launchers ask about the GPU."""
    activate(CompilingDriver(arch))
    units = _COMPUTE_UNITS.get(arch, _DEFAULT_COMPUTE_UNITS)
    device = SimpleNamespace(multi_processor_count=units, gcnArchName=arch)
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_properties = lambda *_: device
