"""Run the real compiler for a command."""

import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from probe.causes import error_lines
from probe.compilers import host_store, sources
from probe.compilers.cache import Compiled, Entry
from probe.compilers.command import Command

_LOWEST_PRIORITY = 19
_MEMORY_PER_COMPILER = 3 << 30  # half for the compiler, and half left to the engine and its ninja


class CompileFailed(Exception):
    """A kernel did not compile. The message has the compiler's error, and `printed` all it said."""

    def __init__(self, message: str, printed: str = "") -> None:
        super().__init__(message)
        self.printed = printed


class Compiler:
    """Starts compilers as children of this process, from any thread.

    Attributes:
        background_slots: To be held for a compile that the engine is not waiting for.
    """

    def __init__(self, scratch: Path, cores: int) -> None:
        slots = max(1, min(cores, _available_memory() // _MEMORY_PER_COMPILER))
        self.background_slots = threading.Semaphore(slots)
        self._scratch = scratch
        self._has_stopped = False
        self._running: set[subprocess.Popen[bytes]] = set()

    def compile(self, command: Command, *, in_background: bool = False) -> Compiled:
        """Compile a command's source, and leave its output's path alone. Raises CompileFailed."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            output, depfile = Path(folder, command.output.name), Path(folder, "headers.d")
            arguments = command.arguments(command.source, output, depfile)
            # clang's depfile leaves out the headers that only the code for the GPU includes.
            all_headers = Path(folder, "headers.txt")
            all_headers.touch()
            if command.started.is_hipcc:
                listing = {"CC_PRINT_HEADERS": "1", "CC_PRINT_HEADERS_FILE": str(all_headers)}
                command = replace(command, env={**command.env, **listing})
            stdout, stderr = self._run(command, arguments, in_background=in_background)
            read = sources.read_depfile(depfile, command.started.folder)
            read += sources.read_header_log(all_headers, command.started.folder, but=set(read))
            headers = [path for path in read if path != str(command.source)]
            return Compiled(output.read_bytes(), stdout, stderr, headers)

    def compile_into(self, entry: Entry, command: Command, *, in_background: bool) -> Compiled:
        """Compile a kernel that was counted as started, and store it. Raises CompileFailed."""
        started, outcome = time.time_ns(), "dropped"
        try:
            compiled = self.compile(command, in_background=in_background)
            entry.keep(compiled, started)
            outcome = "compiled"
            return compiled
        finally:
            host_store.count(outcome)

    def link(self, command: Command, compiled: Compiled) -> tuple[bytes, bytes]:
        """Link a command's object, and return what the linker printed. Raises CompileFailed."""
        with tempfile.NamedTemporaryFile(suffix=".o", dir=self._scratch) as file:
            Path(file.name).write_bytes(compiled.output)
            return self._run(command, [file.name, *command.link])

    def stop(self) -> None:
        """Kill the compilers. What they have started ends with the case's process group."""
        self._has_stopped = True
        for process in list(self._running):
            process.kill()

    def _run(
        self, command: Command, arguments: Sequence[str], *, in_background: bool = False
    ) -> tuple[bytes, bytes]:
        started = command.started
        # Files, since a killed compiler's children would keep a pipe open.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            process = subprocess.Popen(
                [started.arguments[0], *arguments],
                executable=started.program,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                cwd=started.folder,
                env=command.env,
            )
            self._running.add(process)
            if self._has_stopped:  # while this one waited for its turn
                process.kill()
            if in_background:  # the engine finds the further kernels, so it must never wait
                with suppress(OSError):
                    os.setpriority(os.PRIO_PROCESS, process.pid, _LOWEST_PRIORITY)
            status = process.wait()
            self._running.discard(process)
            stdout.seek(0)
            stderr.seek(0)
            printed = stdout.read(), stderr.read()
        if status:
            text = b"".join(printed).decode(errors="replace")
            cause = error_lines(text) or text.strip()[-300:] or f"exit status {status}"
            raise CompileFailed(cause, text)
        return printed


def _available_memory() -> int:
    """Return the bytes that are free on the machine, or the limit of our cgroup if that is less."""
    free = re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())
    limits = [int(kilobytes) * 1024 for kilobytes in free]
    with suppress(OSError, ValueError):  # there is none, or it says "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits, default=0)
