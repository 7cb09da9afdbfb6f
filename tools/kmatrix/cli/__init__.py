"""The command line. Each command parses its arguments, calls another package, and prints.

Only the chosen command's module is imported. Loading pydantic and PyYAML takes six times as long
as all of `kmatrix --help`, and loading the Docker and registry clients takes as long as all of
`kmatrix list`. For the same reason, a few functions in this package import what only they need.
"""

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
from typing import NoReturn

from kmatrix.cli.context import CommandContext, add_global_options
from kmatrix.errors import InputError, KmatrixError, MachineError

# Each command has a module here with the DESCRIPTION and EPILOG of its help text,
# `add_arguments(parser)`, and `run(args, context)`, which returns the exit status.
COMMANDS = {
    "warm": "compile a model's kernels with no GPU, into an engine's image or a folder",
    "init": "write a starter matrix.yaml, or one from an engine's pins",
    "list": "show every cell and its status",
    "lock": "record exact commits, digests and package versions in matrix.lock",
    "build": "build cells into images, and verify them",
    "verify": "run the checks on built cells, on any image, or in this Python",
    "compare": "show what changes between two cells, images or saved results",
    "check": "check an engine against its kernel libraries by reading their sources",
    "bump": "move a pin to another version, if that version passes",
    "bisect": "find the first commit or release that breaks an engine or a cell",
    "pins": "find or update a library's pins in an engine's build files",
    "publish": "push the images that passed, and all check results, to a registry",
    "pull": "fetch the best published image for this host",
    "report": "show which image serves which model, and which pin works where",
    "devices": "list the GPUs that can be simulated, or capture this host's",
    "doctor": "check that this host has what a build needs",
    "clean": "remove the images and cached files that kmatrix made",
}


class _ArgumentParser(argparse.ArgumentParser):
    """A parser that reports bad arguments like any other bad input, also under `--json`."""

    def error(self, message: str) -> NoReturn:
        raise InputError(message, hint=f"see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None, *, prog: str = "") -> int:
    """Run one command and return its exit status.

    `prog` replaces `kmatrix COMMAND` in messages, for a program that is started another way.
    """
    if argv is None:
        argv = sys.argv[1:]
        _speed_up_start()
    # Until the arguments are parsed, this is enough to report an error in the right form.
    context = CommandContext(json="--json" in argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a failure may quote any character
    _treat_termination_as_interrupt()
    try:
        args = _parse(argv, prog)
        context = CommandContext.from_arguments(args)
        return int(args.run(args, context))
    except KmatrixError as error:
        return context.fail(error)
    except BrokenPipeError:  # as in `kmatrix list | head`
        # Python flushes stdout at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return context.fail(MachineError(str(error)))
    except KeyboardInterrupt:
        context.say("interrupted; what was finished is kept")
        return 130


def main_parser() -> argparse.ArgumentParser:
    """Return the parser for the global options and the command's name."""
    # The commands are not subparsers, because building those would import every command.
    listing = "".join(f"\n  {name:<9}{summary}" for name, summary in COMMANDS.items())
    parser = _ArgumentParser(
        "kmatrix",
        description="Compile an inference engine's GPU kernels ahead of time, and check that its\n"
        "kernel libraries work with it. Neither needs a GPU.",
        epilog=f"commands:{listing}\n\nRun `kmatrix COMMAND --help` for the options of a command.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    add_global_options(parser)
    parser.add_argument(
        "command", nargs="?", choices=COMMANDS, metavar="COMMAND", help="one of the commands below"
    )
    parser.add_argument("rest", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def command_parser(command: str, prog: str = "") -> argparse.ArgumentParser:
    """Import a command's module and return the parser for its arguments."""
    module = importlib.import_module(f"kmatrix.cli.{command}")
    parser = _ArgumentParser(
        prog or f"kmatrix {command}",
        description=module.DESCRIPTION,
        epilog=module.EPILOG,
        allow_abbrev=False,
    )
    module.add_arguments(parser)
    add_global_options(parser)
    parser.set_defaults(run=module.run)
    return parser


def _parse(argv: Sequence[str], prog: str) -> argparse.Namespace:
    """Parse the command line in two steps, so that only one command's module is imported."""
    parser = main_parser()
    args = parser.parse_args(argv)
    if args.version:
        from importlib.metadata import version

        print(f"kmatrix {version('kmatrix')}")
        sys.exit(0)
    if not args.command:
        print(parser.format_help())
        sys.exit(2)
    command = command_parser(args.command, prog)
    if "--" in argv and command.get_default("engine_args") is not None:
        # argparse would mix the words after `--` with the command's own positional arguments.
        end = argv.index("--")
        if args.command in argv[:end]:
            args = parser.parse_args(argv[:end])
            args.engine_args = [*argv[end + 1 :]]  # `list` is a command's module here
    return command.parse_intermixed_args(args.rest, args)


def _speed_up_start() -> None:
    """Change process-wide settings to start faster. Not for a program that embeds `main`."""
    # Imports create many objects and no garbage, so collecting then or at exit is wasted time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Otherwise pydantic reads the metadata of every installed package to look for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")


def _treat_termination_as_interrupt() -> None:
    """Make SIGTERM and SIGHUP clean up as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        return  # only the main thread may set a handler
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, SIGHUP stays ignored
            signal.signal(number, signal.default_int_handler)
