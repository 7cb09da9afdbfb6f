"""Notice what an engine compiles, with none of the code of the `warm` check that it cross-checks.

Comparing caches would not do: a kernel that is compiled again has the bytes that it had before.
"""

import contextlib
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

# The programs that do the work for gcc, clang, nvcc and Triton, and the linkers.
_BACK_ENDS = re.compile(r"cc1|cc1plus|clang(\+\+)?(-\d+)?|cicc|ptxas(-\w+)?|(.+-)?ld(\.\w+)?")
_ONLY_ASKING = {"--version", "-V", "--help", "-E"}
# Compilers that work inside the engine's process read these when they first compile. torch loads
# NVRTC's as it is imported, which brings 20 kB of it into memory. The least compile brings 700.
_LIBRARIES = {"NVRTC": "libnvrtc-builtins", "the driver's JIT": "libnvidia-ptxjitcompiler"}
_ONLY_LOADED_KB = 256
# The first two are Inductor's, which TORCH_LOGS turns on. The others are vLLM's, which saves its
# function after each time that it has traced the model.
_GRAPH = re.compile(
    r"fx graph cache miss|Bypassing FX Graph Cache"
    r"|saved AOT compiled function|Compiling a graph for"
)
GRAPH = "graph"


class Compile(NamedTuple):
    """One sign that something was compiled."""

    kind: str  # a compiler's name, or GRAPH
    evidence: str  # a command, a library or a line of the log


class CompileWatch:
    """Watches one run of an engine."""

    def __init__(self, folder: Path) -> None:
        self._library, self._commands = folder / "libprograms.so", folder / "programs"
        source = Path(__file__).with_name("gpu_programs.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", self._library, source], check=True)
        self._commands.touch()

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return what to add to the engine's variables. None of it is in a cache's key."""
        return {
            "LD_PRELOAD": f"{env.get('LD_PRELOAD', '')} {self._library}".strip(),
            "BENCH_PROGRAMS": str(self._commands),
            "TORCH_LOGS": "torch._inductor.codecache",
        }

    def compiles(self, processes: Iterable[int], log: str) -> list[Compile]:
        """Return all that was compiled so far. The engine's processes must still be running."""
        graphs = [Compile(GRAPH, line) for line in log.splitlines() if _GRAPH.search(line)]
        return [*self._programs(), *_libraries(processes), *graphs]

    def _programs(self) -> Iterator[Compile]:
        for command in self._commands.read_text(errors="replace").split("\x1e")[:-1]:
            words = command.split("\x1f")[:-1]
            program = Path(words[0]).name
            if _BACK_ENDS.fullmatch(program) and _ONLY_ASKING.isdisjoint(words):
                yield Compile(program, shlex.join(words))


def _libraries(processes: Iterable[int]) -> Iterator[Compile]:
    for process in processes:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            mapped = Path(f"/proc/{process}/smaps").read_text()
            for compiler, library in _LIBRARIES.items():
                resident = sum(map(int, re.findall(rf"(?s)/{library}.*?\nRss: +(\d+)", mapped)))
                if resident > _ONLY_LOADED_KB:
                    yield Compile(compiler, f"process {process} read {resident} kB of {library}")
