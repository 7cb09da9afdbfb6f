"""Forward a range of loopback ports from another process's network namespace to ours.

Usage: relay.py PID FIRST LAST. pasta can do this too, but bookworm's stalls for ever at the end of
a large download.
"""

import asyncio
import contextlib
import ctypes
import socket
import sys
from pathlib import Path

_CLONE_NEWNET = 0x40000000


def _enter(namespace):
    """Move this thread into the network namespace of an open file."""
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns")


async def _copy(reader, writer):
    """Pass bytes on until the reader ends, and pass on its end or its failure too."""
    try:
        while chunk := await reader.read(1 << 20):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.transport.abort()


async def _relay(reader, writer):
    """Connect a client to the same address in our namespace."""
    with contextlib.closing(writer), contextlib.suppress(OSError):
        answers, server = await asyncio.open_connection(*writer.get_extra_info("sockname"))
        with contextlib.closing(server):
            await asyncio.gather(_copy(reader, server), _copy(answers, writer))


async def _main(pid, first, last):
    """Listen in their namespace, then return to ours: a socket stays where it was made."""
    ours, theirs = (Path(f"/proc/{each}/ns/net").open("rb") for each in ("self", pid))  # noqa: SIM115
    _enter(theirs)
    listeners = [socket.create_server(("127.0.0.1", port)) for port in range(first, last + 1)]
    _enter(ours)
    servers = [await asyncio.start_server(_relay, sock=each) for each in listeners]
    print("listening", flush=True)
    await servers[0].serve_forever()


if __name__ == "__main__":
    asyncio.run(_main(*map(int, sys.argv[1:])))
