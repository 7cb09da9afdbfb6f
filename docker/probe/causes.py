"""Say in one line why a case failed, and what kind of failure it was."""

import re
import signal
import subprocess
import traceback
from collections.abc import Sequence

# The values of a failed case's `cause`.
NEEDS_GPU = "needs a GPU"
OPTIONAL = "optional package"
BROKEN = "broken"
NOT_SIMULATED = "not simulated"  # of a skipped case, which then keeps its check from passing

_MAX_LINE = 300  # characters
_MAX_REASON = 700

_NO_GPU = re.compile(
    r"0 active drivers|No (HIP|CUDA) GPUs|no NVIDIA driver|not compiled with CUDA|needs a GPU"
    r"|no (ROCm|CUDA)-capable device|CUDA driver version is insufficient|libcuda\.so\.1: cannot"
    r"|CUDA driver is a stub library|Cannot re-initialize CUDA in forked subprocess"
)
# A word inside a flag does not count: ninja repeats each command, with such flags as
# -Wno-undefined-func-template.
_ERROR = re.compile(
    r"(?<![-=])\b(error|fatal|assert\w*|undefined|unsupported)\b|what\(\)|not found"
    r"|(cannot|unable to) find|check failed",
    re.I,
)
_NOISE = re.compile(r"Fatal Python error|: warning: ")


def describe(error: BaseException) -> str:
    """Describe an error and its root cause, which libraries often hide behind a general error."""
    chain = _chain(error)
    # A JIT compiles while it handles a failed import, so a failed tool is the root wherever it is.
    causes: list[BaseException] = [e for e in chain if isinstance(e, subprocess.CalledProcessError)]
    if not causes:
        last_stated = next((each for each in chain if each.__cause__ is None), error)
        causes = [last_stated, chain[-1]]
    return "; caused by ".join(dict.fromkeys(map(_describe_one, [error, *causes])))


def classify(error: BaseException, own_modules: Sequence[str]) -> str:
    """Return whether an error is for want of a GPU or of another package, or the library's own."""
    if any(_NO_GPU.search(str(each)) for each in _chain(error)):
        return NEEDS_GPU
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "").partition(".")[0]
        if package not in own_modules:
            return OPTIONAL
    return BROKEN


def describe_exit(status: int | None, limit: float) -> str:
    """Describe how a process ended with no result. The status None means that it timed out."""
    if status is None:
        return f"hung: no answer in {limit:.0f} s"
    if status < 0:
        return f"crashed with {signal.Signals(-status).name}"
    return f"exited with status {status} and no result"


def error_lines(output: str) -> str:
    """Return the first lines of a tool's output that look like errors, joined into one."""
    lines = [line.strip() for line in output.splitlines() if not _NOISE.search(line)]
    errors = dict.fromkeys(line[:_MAX_LINE] for line in lines if _ERROR.search(line))
    return " | ".join(errors)[:_MAX_REASON]


def _chain(error: BaseException) -> list[BaseException]:
    """Return an error, then the one that it was raised from or while handling, and so on."""
    chain = [error]
    while True:
        cause = chain[-1].__cause__ or chain[-1].__context__
        if not cause or cause in chain:
            return chain
        chain.append(cause)


def _describe_one(error: BaseException) -> str:
    if isinstance(error, subprocess.CalledProcessError):
        return _describe_failed_tool(error)
    message = _shorten(str(error))
    if isinstance(error, AssertionError) and message:
        return message  # a case's own verdict, to which the type adds nothing
    return f"{type(error).__name__}: {message or _raising_line(error)}".rstrip(": ")


def _describe_failed_tool(error: subprocess.CalledProcessError) -> str:
    streams = [stream for stream in (error.stderr, error.stdout) if stream]
    output = "\n".join(s.decode(errors="replace") if isinstance(s, bytes) else s for s in streams)
    command = error.cmd if isinstance(error.cmd, str) else str(error.cmd[0])
    program = command.rpartition("/")[2][-60:]
    detail = error_lines(output) or output.strip()[-_MAX_LINE:]
    return f"{program} exited with {error.returncode}{f': {detail}' if detail else ''}"


def _shorten(message: str) -> str:
    """Return a message on one line. Of a long one, often a log, the error lines are kept."""
    errors = error_lines(message) if len(message) > _MAX_REASON else ""
    return errors or " ".join(message.split())[:_MAX_REASON]


def _raising_line(error: BaseException) -> str:
    """Return the line of source that raised an error, or "" if it is not known."""
    frames = traceback.extract_tb(error.__traceback__)
    if frames and frames[-1].line:
        return f"`{frames[-1].line}` in {frames[-1].filename}"
    return ""
