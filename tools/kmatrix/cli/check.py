"""`kmatrix check`: check an engine against a library by reading their sources."""

import argparse
import atexit
import gc
from pathlib import Path

from kmatrix.api import check
from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.report import findings

DESCRIPTION = """
Check whether an engine works with one version of a kernel library. It reports the modules and names
that the engine uses and the library lacks, calls that do not match a signature, and enums that
disagree. Both sources are read and neither is run, so it needs no Docker, torch or GPU.
"""
EPILOG = """
A SOURCE is `NAME==VERSION`, `git+URL@REF`, a folder, an archive, or from the matrix an engine, a
cell or `LIBRARY/PIN`. The exit status is 1 if a finding fails the check, and 3 if a source cannot
be reached.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `check`."""
    parser.add_argument(
        "--engine",
        metavar="SOURCE",
        required=True,
        help="the code that uses the library, such as `vllm==0.9.1`",
    )
    parser.add_argument(
        "--library", metavar="SOURCE", required=True, help="the kernel library to check it against"
    )
    parser.add_argument(
        "--since",
        metavar="SOURCE",
        help="an earlier version of the library; report only what is new since then, including "
        "changed defaults and shifted arguments",
    )
    parser.add_argument(
        "--engine-since",
        metavar="SOURCE",
        help="an earlier version of the engine; report only what is new since then",
    )
    parser.add_argument(
        "--platform",
        choices=("cuda", "rocm"),
        help="the platform that the engine will run on; also report unguarded imports of other "
        "platforms' packages",
    )
    parser.add_argument(
        "--accept",
        metavar="FILE",
        type=Path,
        help="a YAML file of known findings, each with a reason, that do not fail the check",
    )
    options.add_import_names(parser)
    parser.add_argument(
        "--format",
        choices=("text", "github"),
        default="text",
        help="print the findings as text, or as annotations for GitHub Actions; default: text",
    )
    parser.add_argument(
        "-v",
        "--verbose",
        action="store_true",
        help="also list the uses that could not be resolved, and the notes on every finding",
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    """Run the contract check, and print its findings."""
    atexit.register(gc.freeze)  # otherwise the exit spends its time freeing syntax trees
    result = check(
        args.engine,
        args.library,
        since=args.since,
        engine_since=args.engine_since,
        platform=args.platform,
        accept=args.accept or (),
        engine_package=args.engine_package,
        library_package=args.library_package,
        matrix=context.matrix,
        packages_only=context.packages_only,
    )
    if args.format == "github":
        lines = findings.annotations(result)
    else:
        lines = findings.terminal(result, context.stream, verbose=args.verbose)
    context.show("\n".join(lines), result.to_json())
    return 0 if result.ok else 1
