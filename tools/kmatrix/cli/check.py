"""`kmatrix check`: tell whether an engine works with a library, from their sources."""

import argparse
import atexit
import gc
from pathlib import Path

from kmatrix.api import check
from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.report import findings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A SOURCE is dist==version, git+URL@REF, a folder, an archive, or a name from the matrix."
    )
    add = parser.add_argument
    add("--engine", metavar="SOURCE", required=True, help="the code that uses the library")
    add("--library", metavar="SOURCE", required=True, help="the kernel library that it uses")
    add("--since", metavar="SOURCE", help="an earlier library: keep only what is new")
    add("--engine-since", metavar="SOURCE", help="an earlier engine: keep only what is new")
    add(
        "--platform",
        choices=("cuda", "rocm"),
        help="also report imports of other platforms' packages",
    )
    add("--accept", metavar="FILE", type=Path, help="known findings, each with a reason, in YAML")
    options.add_import_names(parser)
    add(
        "--format",
        choices=("text", "github"),
        default="text",
        help="github prints workflow annotations; default: text",
    )
    add("-v", "--verbose", action="store_true", help="also list what could not be resolved")


def run(args: argparse.Namespace, context: CommandContext) -> int:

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
