"""Offer a command of hipcc to the pool, and run it here if the pool declines.

With no simulated GPU there is no preloaded library to do that, so a recipe puts this program before
the compiler, as one does with ccache. It sends what preloaded/compilers.c sends.
"""

# It starts once for each compile, and `socket`, `shutil` and `pathlib` would triple that time.
import _socket
import os
import sys


def _ask_the_pool(arguments: list[str]) -> bytes:
    variables = [f"{name}={value}" for name, value in os.environ.items()]
    head = ["hipcc", arguments[0], os.getcwd(), str(len(arguments))]  # noqa: PTH109
    pool = _socket.socket(_socket.AF_UNIX)
    try:
        pool.connect(f"{os.environ['KMATRIX_GPU_COMPILE_POOL']}/socket")
        pool.sendall(os.fsencode("\0".join([*head, *arguments, *variables, "end"])))
        pool.shutdown(_socket.SHUT_WR)
        return b"".join(iter(lambda: pool.recv(1 << 16), b""))
    except (OSError, KeyError):
        return b""
    finally:
        pool.close()


def main(arguments: list[str]) -> None:
    """Carry out a command, whose first word is the compiler's absolute path."""
    is_hipcc = arguments[0].startswith("/") and arguments[0].endswith("/hipcc")
    size, has_replied, printed = (_ask_the_pool(arguments) if is_hipcc else b"").partition(b":")
    if not has_replied:
        os.execvp(arguments[0], arguments)
    sys.stdout.buffer.write(printed[: int(size)])
    sys.stderr.buffer.write(printed[int(size) :])


if __name__ == "__main__":
    main(sys.argv[1:])
