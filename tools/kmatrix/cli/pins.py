"""`kmatrix pins`: find a library's pins in an engine's files, or write ours there."""

import argparse
from pathlib import Path

from kmatrix import pins
from kmatrix.cli.context import CommandContext
from kmatrix.console.text import plain, table
from kmatrix.errors import InputError, KmatrixError, suggest
from kmatrix.matrix.cells import Matrix
from kmatrix.pins import ours, syncing
from kmatrix.pins.known import KnownLibrary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "%(prog)s scan SOURCE [--engine SOURCE] [--library NAME]\n"
        "       %(prog)s sync DIR [--pin NAME] [--library NAME] [--check]"
    )
    add = parser.add_argument
    add(
        "action",
        choices=("scan", "sync"),
        help="scan lists the pins, and exits 1 if copies disagree; sync writes the matrix's pins",
    )
    add("source", metavar="SOURCE|DIR", help="the engine; for sync, a folder")
    add("--library", action="append", default=[], metavar="NAME", help="only this library")
    add("--engine", metavar="SOURCE", help="scan: an engine whose pins the first must follow")
    add(
        "--pin",
        action="append",
        default=[],
        metavar="NAME",
        help="sync: the PIN or LIBRARY/PIN to write; default: the one for this engine",
    )
    add("--check", action="store_true", help="sync: write nothing; exit 1 if a copy differs")


def run(args: argparse.Namespace, context: CommandContext) -> int:
    if args.action == "sync":
        if args.engine is not None:
            raise InputError("--engine goes with `pins scan`")
        return _sync(args, context)
    if args.pin or args.check:
        raise InputError("--pin and --check go with `pins sync`")
    return _scan(args, context)


def _scan(args: argparse.Namespace, context: CommandContext) -> int:
    """Print the pins in an engine's files, and report copies that disagree."""
    matrix = Matrix.read(context.matrix) if context.has_matrix else None
    libraries = _select(args.library, pins.libraries(matrix))

    def pins_of(source: str) -> pins.ScanResult:
        tree = pins.open_engine(
            source, context.store, matrix=context.matrix, packages_only=context.packages_only
        )
        return pins.scan(tree.path, libraries)

    found = pins_of(args.source)
    if args.engine is not None:
        found = found.beside(pins_of(args.engine))
    rows = [
        (pin.library, pin.repository, pin.ref or "(none)", pin.place, ",".join(sorted(pin.archs)))
        for pin in found.pins
    ]
    shown = table([("library", "repository", "ref", "where", "archs"), *rows], context.stream)
    nothing = f"no pin of {' or '.join(library.name for library in libraries)} is found"
    context.show(shown if rows else nothing, found.to_json())
    for conflict in found.conflicts:
        hint = "take the engine's" if args.engine else "`kmatrix pins sync` writes one to all"
        context.print_error(KmatrixError(conflict.message, hint=hint))
    return 1 if found.conflicts else 0


def _sync(args: argparse.Namespace, context: CommandContext) -> int:
    """Write the matrix's pins into an engine's checkout or, with `--check`, compare them."""
    root = Path(args.source)
    if not args.source or not root.is_dir():
        raise InputError(f"{args.source!r} is not a folder", hint="sync edits an engine's checkout")
    project = context.project()
    found = pins.scan(root, _select(args.library, pins.libraries(project.matrix)))
    plan = syncing.plan(found, ours.choose(project, found, root, args.pin))
    if plan.refusals and not args.check:
        raise InputError("\n  ".join(["nothing is written:", *plan.refusals]))
    if not args.check:
        syncing.write(root, plan.edits)
    for note in (*plan.notes, *plan.refusals):
        context.say(note)
    verb = "should be" if args.check else "is now"
    lines = [
        f"{edit.pin.place}: {edit.pin.ref or 'no pin'} {verb} {edit.ref}" for edit in plan.edits
    ]
    document = {
        "changes": [edit.to_json() for edit in plan.edits],
        "notes": plan.notes,
        "written": bool(plan.edits) and not args.check,
    }
    context.show(plain("\n".join(lines)) or f"every copy is current ({plan.current})", document)
    return 1 if args.check and plan.edits else 0


def _select(names: list[str], libraries: list[KnownLibrary]) -> list[KnownLibrary]:
    """Return the libraries that `--library` names, or all of them if it was not given."""
    known = [library.name for library in libraries]
    for name in names:
        if name not in known:
            raise InputError(f"--library: {name!r} is not known", hint=suggest(name, known))
    return [library for library in libraries if not names or library.name in names]
