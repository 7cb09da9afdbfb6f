"""`kmatrix check`: check an engine against a library by reading their sources."""

import argparse
import atexit
import gc
from pathlib import Path

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.console.text import counted
from kmatrix.contract import Acceptance, read_acceptances
from kmatrix.gate import run as gate
from kmatrix.gate import text
from kmatrix.gate.model import GateRequest, Outcome
from kmatrix.report import findings
from kmatrix.store import write_atomic

DESCRIPTION = """
Check whether an engine works with the kernel libraries that it pins, or with those that you name.
It reports the modules and names that the engine uses and a library lacks, calls that do not match a
signature, and enums that disagree. The sources are read and none is run, so it needs no Docker,
torch or GPU.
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
        "--library",
        action="append",
        default=[],
        metavar="SOURCE",
        help="a kernel library to check it against; also `NAME` for the engine's pin of it, or "
        "`NAME==latest`; may be repeated; default: every kernel library that the engine pins",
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
        help="an earlier version of the engine, which may be a git ref of its checkout; report "
        "only what is new since then",
    )
    parser.add_argument(
        "--platform",
        choices=("cuda", "rocm"),
        help="the platform that the engine will run on; leave out other platforms' paths, and "
        "report unguarded imports of their packages",
    )
    parser.add_argument(
        "--accept",
        metavar="FILE",
        type=Path,
        help="a YAML file of known findings, each with a reason, that do not fail the check",
    )
    parser.add_argument(
        "--write-baseline",
        metavar="FILE",
        type=Path,
        help="add an entry for each failing finding to this file, for later use with `--accept`",
    )
    parser.add_argument(
        "--strict",
        action="store_true",
        help="also fail if a feature of the engine is unavailable with a library, and exit 3 if "
        "any pinned library is skipped",
    )
    options.add_import_names(parser)
    parser.add_argument(
        "--format",
        choices=("text", "github", "sarif"),
        default="text",
        help="print the findings as text, as annotations for GitHub Actions, or as SARIF; "
        "default: text",
    )
    parser.add_argument(
        "--sarif", metavar="FILE", type=Path, help="also write the findings to this file as SARIF"
    )
    parser.add_argument(
        "-v",
        "--verbose",
        action="store_true",
        help="list every finding with its notes, and the uses that could not be resolved",
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    """Run the contract check for each library, and print the findings."""
    atexit.register(gc.freeze)  # otherwise the exit spends its time freeing syntax trees
    request = GateRequest(
        engine=args.engine,
        libraries=args.library,
        since=args.since,
        engine_since=args.engine_since,
        platform=args.platform,
        accept=_acceptances(args),
        engine_package=args.engine_package,
        library_package=args.library_package,
        strict=args.strict,
        matrix=context.matrix,
        packages_only=context.packages_only,
        on_long_check=context.say,
    )
    is_single = len(args.library) == 1
    outcome = gate.run(request, progress=lambda step: None if is_single else context.say(step))
    document = outcome.checked[0].result.to_json() if is_single else outcome.to_json()
    context.show(_formatted(outcome, args, context), document)
    if args.format == "text":
        for warning in outcome.warnings:
            context.say(f"warning: {warning}")
    if args.sarif:
        write_atomic(args.sarif, _sarif(outcome, args.engine))
    if args.write_baseline:
        _write_baseline(outcome, args.write_baseline, context)
        return outcome.status_of_skips
    return outcome.exit_status


def _acceptances(args: argparse.Namespace) -> list[Acceptance]:
    """Return the entries of `--accept`, and those of a baseline that is being added to."""
    files = [args.accept] if args.accept else []
    if args.write_baseline and args.write_baseline.exists():
        files.append(args.write_baseline)
    return list(dict.fromkeys(entry for file in files for entry in read_acceptances(file)))


# The functions below import late, so that a plain check starts sooner.


def _formatted(outcome: Outcome, args: argparse.Namespace, context: CommandContext) -> str:
    if args.format == "sarif":
        return _sarif(outcome, args.engine)
    if args.format == "github":
        from kmatrix.gate import checkout

        lines = text.annotations(checkout.with_repository_paths(outcome, args.engine))
    elif len(args.library) == 1:
        lines = findings.terminal(outcome.checked[0].result, context.stream, verbose=args.verbose)
    else:
        lines = text.terminal(outcome, context.stream, verbose=args.verbose)
    return "\n".join(lines)


def _sarif(outcome: Outcome, engine: str) -> str:
    from kmatrix.gate import checkout, sarif

    return sarif.document(checkout.with_repository_paths(outcome, engine))


def _write_baseline(outcome: Outcome, path: Path, context: CommandContext) -> None:
    from kmatrix.gate import baseline

    added = baseline.add_to(path, (f for each in outcome.checked for f in each.result.failures))
    context.say(f"added {counted(added, 'fault')} to {path}; pass that file to --accept")
