"""The command line: parse, call, print. A command's module loads only when it is run."""

import argparse
import atexit
import gc
import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.errors import InputError, KmatrixError, MachineError

# Each has a module here with `add_arguments(parser)` and `run(args, context) -> int`.
COMMANDS = {
    "init": "write a starter matrix.yaml",
    "list": "show every cell and its status",
    "lock": "resolve commits, hashes, digests and pip packages into matrix.lock",
    "build": "build cells into images, and verify them",
    "verify": "run the checks on built cells, on any image, or in this Python",
    "compare": "show what changes between two cells or results",
    "check": "tell whether an engine works with a library, from their sources",
    "bump": "move a pin, after checking the candidate",
    "bisect": "find the first commit that breaks an engine or a cell",
    "pins": "find a library's pins in an engine's files, or write ours there",
    "publish": "push the images that passed, and every record",
    "pull": "fetch the best published image for this host",
    "report": "show which pin works with which base and engine",
    "doctor": "say what this host lacks",
    "clean": "free the disk that kmatrix used",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message, hint=f"see `{self.prog} --help`")


def _add_global_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("global options", argument_default=argparse.SUPPRESS)
    group.add_argument("-f", "--file", metavar="MATRIX", type=Path, help="default: matrix.yaml")
    options.add_json(group)
    group.add_argument(
        "--packages-only",
        action="store_true",
        help="pull no image and contact no git host (or KMATRIX_PACKAGES_ONLY=1)",
    )


def _version() -> str:
    from importlib.metadata import version

    return f"kmatrix {version('kmatrix')}"


def _parse(argv: Sequence[str], prog: str) -> argparse.Namespace:
    listed = "".join(f"\n  {name:<8}{summary}" for name, summary in COMMANDS.items())
    top = _Parser(
        "kmatrix",
        description="Build GPU kernel libraries across base images and pins, and prove the images.",
        epilog=f"commands:{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    top.add_argument("--version", action="store_true", help="show the version and exit")
    _add_global_options(top)
    top.add_argument("command", nargs="?", choices=COMMANDS, metavar="COMMAND")
    top.add_argument("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    args = top.parse_args(argv)
    if args.version or not args.command:
        print(_version() if args.version else top.format_help())
        sys.exit(0 if args.version else 2)
    parser = _Parser(
        prog or f"kmatrix {args.command}", description=COMMANDS[args.command], allow_abbrev=False
    )
    module = importlib.import_module(f"kmatrix.cli.{args.command}")
    module.add_arguments(parser)
    _add_global_options(parser)
    args.run = module.run
    return parser.parse_intermixed_args(args.rest, args)


def _start_quickly() -> None:
    """Only for a process that is ours."""
    # Imports make many objects and no garbage: search them neither then nor at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Or pydantic reads the metadata of every installed package, and loads what it finds.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")


def main(argv: Sequence[str] | None = None, *, prog: str = "") -> int:
    """`prog` is what the user typed in place of `kmatrix COMMAND`."""
    if argv is None:
        argv = sys.argv[1:]
        _start_quickly()
    context = CommandContext(json="--json" in argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a reason may hold any character
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands
                signal.signal(number, signal.default_int_handler)
    try:
        args = _parse(argv, prog)
        context = CommandContext.from_arguments(args)
        return int(args.run(args, context))
    except KmatrixError as error:
        return context.fail(error)
    except BrokenPipeError:  # as in `kmatrix list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return context.fail(MachineError(str(error)))
    except KeyboardInterrupt:
        context.say("interrupted; what was finished is kept")
        return 130
