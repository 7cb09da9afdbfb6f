import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.errors import InputError
from kmatrix.records.documents import as_json

if TYPE_CHECKING:
    from kmatrix.matrix.library import PortableRecipe
    from kmatrix.records import CellResult
    from kmatrix.verify.discovery import DiscoveryOptions

_NEEDS_HERE = ("fill", "one_file")
_NEEDS_EITHER = ("library", "arch", "toolchain", "kernel", "warm", *_NEEDS_HERE)
_FOR_THE_RUN = ("require_gpu", "strict", "arch", "toolchain", "kernel", "warm", "fill")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_running(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--image", metavar="REF", help="any image, in place of cells")
    where.add_argument("--here", action="store_true", help="this Python, with no Docker")
    either = parser.add_argument_group("with --image or --here")
    group = parser.add_argument_group("with --here")
    add_subject(either, group)
    group.add_argument(
        "--one-file",
        type=Path,
        metavar="FILE",
        help="write `verify --here` as a file, to copy to a pod and run there",
    )


def add_subject(either: argparse._ActionsContainer, here: argparse._ActionsContainer) -> None:
    options.add_library(either)
    either.add_argument("--arch", action="append", default=[], help="default: the GPU's")
    either.add_argument("--toolchain", action="store_true", help="its torch need not drive a GPU")
    either.add_argument(
        "--warm",
        action="append",
        default=[],
        metavar="'KERNEL m=...'",
        help="in place of the kernel tests: these shapes must compile nothing",
    )
    here.add_argument("--fill", type=Path, metavar="DIR", help="compile the --warm shapes into DIR")


def run(args: argparse.Namespace, context: CommandContext) -> int:
    _refuse_mixtures(args)
    if not args.here and args.image is None:
        from kmatrix.cli import build

        return build.run_cells(args, context, verify_only=True)
    from kmatrix.matrix import known_libraries
    from kmatrix.verify.discovery import DiscoveryOptions

    shapes = options.shapes(args.kernel), options.shapes(args.warm)
    request = DiscoveryOptions(args.library, tuple(args.arch), args.toolchain, *shapes)
    known = known_libraries.known(context.matrix.parent.resolve())
    known = [each for each in known if args.platform in (None, each.platform)]
    if args.one_file:
        from kmatrix.verify import zipapp

        zipapp.write(args.one_file, request.among(known))
        context.show(f"wrote {args.one_file}", {"file": str(args.one_file)})
        return 0
    return (_here if args.here else _image)(args, context, known, request)


def _refuse_mixtures(args: argparse.Namespace) -> None:
    elsewhere = args.here or args.image is not None
    if elsewhere and (args.cells or args.build_all):
        raise InputError("--image and --here take no cells")
    for name in (each for each in _NEEDS_EITHER if getattr(args, each)):
        if not (args.here if name in _NEEDS_HERE else elsewhere):
            needs = "--here" if name in _NEEDS_HERE else "--here or --image"
            raise InputError(f"--{name.replace('_', '-')} goes with {needs}")
    if args.one_file and (given := [name for name in _FOR_THE_RUN if getattr(args, name)]):
        flag = f"--{given[0].replace('_', '-')}"
        hint = f"give it when you run the file: python3 {args.one_file} {flag}"
        raise InputError(f"--one-file does not keep {flag}", hint=hint)
    if args.one_file and args.one_file.is_dir():
        raise InputError(f"--one-file {args.one_file} is a folder")
    if args.fill and not args.warm:
        raise InputError("--fill needs shapes", hint="add --warm 'KERNEL m=...'")
    if args.warm and args.kernel:
        raise InputError("--warm and --kernel cannot be given together")


def _here(
    args: argparse.Namespace,
    context: CommandContext,
    known: Sequence["PortableRecipe"],
    request: "DiscoveryOptions",
) -> int:
    from kmatrix.console.steps import Steps
    from kmatrix.probe_client.python import Python
    from kmatrix.verify.local import Here

    here = Here(Python(sys.executable, context.store), Steps(context.say))
    found = here.find(known, request)
    if not args.fill:
        return _shown([here.verify(each) for each in found], args, context)
    seconds = here.fill(found, args.fill)
    lines = [f"{name}: first call {each:.2f} s" for name, each in seconds.items()]
    document = {"folder": os.fspath(args.fill), "cold_seconds": seconds}
    context.show("\n".join([*lines, f"wrote {args.fill}"]), document)
    return 0


def _image(
    args: argparse.Namespace,
    context: CommandContext,
    known: Sequence["PortableRecipe"],
    request: "DiscoveryOptions",
) -> int:
    from kmatrix.build.verify_image import AnyImage
    from kmatrix.console.progress import watching
    from kmatrix.project.project import OfflineResolver

    matrix = OfflineResolver(context.project()) if context.has_matrix else None
    with watching() as progress:
        image = AnyImage.open(context.stage_runner(), args.image, progress, matrix)
        results = [image.verify(each) for each in image.find(known, request)]
    return _shown(results, args, context)


def _shown(results: list["CellResult"], args: argparse.Namespace, context: CommandContext) -> int:
    from kmatrix.records import exit_status
    from kmatrix.report import cells as report

    context.show(report.summary(results, context.stream), as_json(results))
    return exit_status(results, strict=args.strict, require_gpu=args.require_gpu)
