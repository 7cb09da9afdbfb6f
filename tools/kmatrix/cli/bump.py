"""`kmatrix bump`: move a pin, after checking the candidate."""

import argparse
from pathlib import Path

from kmatrix.bump import text
from kmatrix.bump.assess import Strictness
from kmatrix.bump.run import BumpRequest, bump
from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.console.progress import live_progress
from kmatrix.console.text import plain
from kmatrix.errors import InputError
from kmatrix.store import write_atomic


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With no candidate named, a pin tries what its `follow` names, or else the newest of its "
        "own kind: tag, head or release."
    )
    add = parser.add_argument
    add("library", metavar="LIBRARY", help="a library of the matrix")
    add("pin", metavar="PIN", help="the name of the pin to move")
    add("ref", metavar="REF", nargs="?", help="a tag, a branch, a SHA, or a release's version")
    add("--newest-tag", action="store_true", help="try the tag with the highest version")
    add("--from", dest="engine", metavar="ENGINE", help="try the pin in this SOURCE's build files")
    add("--body", type=Path, metavar="FILE", help="write the body of a pull request or an issue")
    add("--dry-run", action="store_true", help="check, and change no file")
    add("--take-good", action="store_true", help="if it fails, move to the newest good commit")
    add("--no-bisect", action="store_true", help="if it fails, do not seek the first bad commit")
    add("--contract-only", action="store_true", help="build nothing; needs no daemon")
    add("--strict", action="store_true", help="exit 3 if any of the pin's cells is skipped")
    add("--require-gpu", action="store_true", help="exit 3 unless each cell's kernels ran on a GPU")
    options.add_emulate(parser)


def run(args: argparse.Namespace, context: CommandContext) -> int:

    _refuse_conflicts(args)
    project = context.project()
    if args.body:
        _prepare_body(args.body, project.matrix.path, project.lock_path)
    request = BumpRequest(
        args.library,
        args.pin,
        args.ref,
        args.newest_tag,
        args.engine,
        dry_run=args.dry_run,
        take_good=args.take_good,
        search=not args.no_bisect,
        strictness=Strictness(args.contract_only, args.strict, args.require_gpu, args.emulate),
    )
    with live_progress() as progress:
        outcome = bump(project, request, progress)
    context.show(plain("\n".join(text.terminal(outcome))), outcome.to_json())
    if args.body:
        write_atomic(args.body, text.markdown(outcome))
    return outcome.exit_status


def _refuse_conflicts(args: argparse.Namespace) -> None:
    exclusive_groups = (
        {
            "REF": args.ref is not None,
            "--from": args.engine is not None,
            "--newest-tag": args.newest_tag,
        },
        {"--take-good": args.take_good, "--no-bisect": args.no_bisect},
        {"--contract-only": args.contract_only, "--require-gpu": args.require_gpu},
        {"--contract-only": args.contract_only, "--strict": args.strict},
    )
    for group in exclusive_groups:
        given = [name for name, is_given in group.items() if is_given]
        if len(given) > 1:
            raise InputError(f"{given[0]} does not go with {given[1]}")


def _prepare_body(body: Path, *protected: Path) -> None:
    """Make sure that `--body` can be written, before hours of builds are spent."""
    is_protected = body.resolve() in [path.resolve() for path in protected]
    if is_protected or (body.exists() and not body.is_file()):
        raise InputError(f"--body {body} is not a file that may be written")
    try:
        body.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--body {body}: its folder cannot be made: {error.strerror}") from error
