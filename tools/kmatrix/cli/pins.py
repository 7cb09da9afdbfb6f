"""`kmatrix pins`: find or update a library's pins in an engine's build files."""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kmatrix import pins
from kmatrix.cli.context import CommandContext
from kmatrix.console.text import plain, table
from kmatrix.errors import InputError, KmatrixError, suggest
from kmatrix.matrix.cells import Matrix
from kmatrix.pins import matrix_pins, syncing
from kmatrix.pins.known import KnownLibrary

DESCRIPTION = """
Find where an engine pins a kernel library in its Dockerfiles, scripts, CMake, workflows,
requirements and lock files. `scan` lists every copy of each pin, and reports copies that disagree.
`sync` writes the matrix's pin to every copy. Neither runs the engine's code or needs Docker.
"""
EPILOG = """
A SOURCE is `NAME==VERSION`, `git+URL@REF`, a folder, an archive, or from the matrix an engine, a
cell or `LIBRARY/PIN`. `scan` exits 1 if copies disagree. `sync` exits 2 and changes no file if one
of the copies cannot take the pin. Both exit 2 if a file that may hold a pin cannot be read.
"""
_UNREAD_HINT = "mend it or, if it holds no pin, leave it out with --skip"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `pins`."""
    parser.usage = (
        "%(prog)s scan SOURCE [--engine SOURCE] [--library NAME] [--skip GLOB]\n"
        "       %(prog)s sync DIR [--pin NAME] [--library NAME] [--skip GLOB] [--check]"
    )
    parser.add_argument(
        "action",
        choices=("scan", "sync"),
        help="`scan` lists the engine's pins; `sync` replaces them with the matrix's",
    )
    parser.add_argument(
        "source",
        metavar="SOURCE|DIR",
        help="the engine: any source for `scan`, or the folder of a checkout for `sync`",
    )
    parser.add_argument(
        "--library",
        action="append",
        default=[],
        metavar="NAME",
        help="look only for this library, and give each copy a row; may be repeated; default: the "
        "built-in kernel libraries and those of the matrix",
    )
    parser.add_argument(
        "--skip",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave out the files and folders whose path in the engine matches; may be repeated",
    )
    parser.add_argument(
        "--engine",
        metavar="SOURCE",
        help="for `scan`: count this engine's pins as further copies, to check a project that "
        "builds its own image of the engine",
    )
    parser.add_argument(
        "--pin",
        action="append",
        default=[],
        metavar="NAME",
        help="for `sync`: the pin to write, as `PIN` or `LIBRARY/PIN`; may be repeated; default: "
        "each library's only pin, the one named after the engine, or the one that serves it",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="for `sync`: write nothing, and exit 1 if a copy differs from the matrix's pin",
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    """Run `pins scan` or `pins sync`."""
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
        return pins.scan(tree.path, libraries, args.skip)

    found = pins_of(args.source)
    if args.engine is not None:
        found = found.with_copies_from(pins_of(args.engine))
    if args.library:  # the other known libraries would be among these
        found = replace(found, unknown={})
    rows = list(_rows(found, with_each_copy=bool(args.library or args.engine)))
    shown = table([("library", "repository", "ref", "where", "for"), *rows], context.stream)
    nothing = f"no pin is found of {', '.join(library.name for library in libraries)}"
    context.show(shown if rows else nothing, found.to_json())
    if found.passed_over:
        kinds = (f"{kind} ({_some_of(files)})" for kind, files in found.passed_over.items())
        context.say(f"these kinds of file are not read, and may hold a pin: {'; '.join(kinds)}")
    if found.unknown:
        projects = ", ".join(f"{name} ({place})" for name, place in found.unknown.items())
        context.say(plain(f"these are pinned too, and are not known libraries: {projects}"))
    if found.is_of_wheel:
        context.say("a wheel has no Dockerfiles or CMake files; scan the repository for their pins")
    for warning in found.warnings:
        context.say(f"warning: {warning}")
    for conflict in found.conflicts:
        if args.engine:
            hint = "take the engine's"
        elif matrix and conflict.library in matrix.file.libraries:
            hint = "`kmatrix pins sync` writes one to all"
        else:
            hint = "if one differs on purpose, put `# kmatrix: ignore REASON` on the line above it"
        context.print_error(KmatrixError(conflict.message, hint=hint))
    for file in found.unread:
        context.print_error(InputError(file.message, hint=_UNREAD_HINT))
    if found.conflicts:
        return 1
    return 2 if found.unread else 0


def _rows(found: pins.ScanResult, *, with_each_copy: bool) -> Iterator[tuple[str, ...]]:
    """Yield the rows of the table. Equal copies share one, unless they are in a conflict."""
    disputed = {pin for conflict in found.conflicts for pin in conflict.pins}
    places: dict[tuple[str, ...], list[str]] = defaultdict(list)
    # The copies that should agree are those of one platform, so those stand together.
    for pin in sorted(found.pins, key=lambda pin: (pin.library, pin.platform, pin.is_generated)):
        target = ",".join(sorted(pin.archs)) or pin.platform
        if pin.ignored:
            target += f" (ignored: {pin.ignored})"
        own = pin.place if with_each_copy or pin in disputed else ""
        places[pin.library, pin.repository, pin.full_ref or "(none)", target, own].append(pin.place)
    for (library, repository, ref, target, _), where in places.items():
        yield library, repository, ref, _some_of(where), target


def _some_of(files: Sequence[str]) -> str:
    return files[0] if len(files) == 1 else f"{files[0]} and {len(files) - 1} more"


def _sync(args: argparse.Namespace, context: CommandContext) -> int:
    """Write the matrix's pins into an engine's checkout or, with `--check`, compare them."""
    root = Path(args.source)
    if not args.source or not root.is_dir():
        raise InputError(f"{args.source!r} is not a folder", hint="sync edits an engine's checkout")
    project = context.project()
    libraries = _select(args.library, pins.libraries(project.matrix))
    # No other library can be written, so a file that names only another one need not be readable.
    ours = [library for library in libraries if library.name in project.matrix.file.libraries]
    found = pins.scan(root, ours or libraries, args.skip)
    found.require_whole(_UNREAD_HINT)
    plan = syncing.plan(found, matrix_pins.choose(project, found, root, args.pin))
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
