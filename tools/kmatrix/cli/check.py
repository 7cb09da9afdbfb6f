import argparse
import atexit
import gc
from pathlib import Path

from kmatrix.cli.context import CommandContext


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A SOURCE is dist==version, git+URL@REF, a folder, an archive, or a name from the matrix."
    )
    add = parser.add_argument
    add("--engine", metavar="SOURCE", required=True, help="the code that uses the library")
    add("--library", metavar="SOURCE", required=True, help="the library")
    add("--since", metavar="SOURCE", help="an earlier library: keep only what is new")
    add("--engine-since", metavar="SOURCE", help="an earlier engine: keep only what is new")
    add("--platform", choices=("cuda", "rocm"), help="add imports of other platforms' packages")
    add("--accept", metavar="FILE", type=Path, help="known findings, each with a reason, in YAML")
    add("--engine-package", metavar="NAME", help="the engine's import name, if it is unclear")
    add("--library-package", metavar="NAME", help="the library's import name, if it is unclear")
    add("--format", choices=("text", "github"), default="text", help="github: as annotations")
    add("-v", "--verbose", action="store_true", help="also list what could not be resolved")


def run(args: argparse.Namespace, context: CommandContext) -> int:
    from kmatrix.api import check
    from kmatrix.report import findings

    atexit.register(gc.freeze)  # or the exit would spend its time on freeing syntax trees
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
