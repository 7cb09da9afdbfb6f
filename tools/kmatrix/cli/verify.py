"""`kmatrix verify`: run the checks on built cells, on any image, or in this Python.

The one-file zip runs this module with no pydantic, PyYAML, rich or docker. Whatever needs them is
imported only in the branch that uses it.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.console.steps import Steps
from kmatrix.errors import InputError
from kmatrix.matrix import known_libraries
from kmatrix.matrix.library import PortableRecipe
from kmatrix.probe_client.python import Python
from kmatrix.records import CellResult, exit_status
from kmatrix.records.documents import as_json
from kmatrix.report import cells as report
from kmatrix.verify import zipapp
from kmatrix.verify.discovery import DiscoveryOptions
from kmatrix.verify.local import LocalVerifier

# Options that are valid only in some combinations, by their names in the parsed arguments.
_NEED_HERE_OR_IMAGE = ("library", "arch", "toolchain", "kernel", "warm")
_NEED_HERE = ("fill", "one_file")
_NOT_KEPT_IN_ONE_FILE = ("require_gpu", "strict", "arch", "toolchain", "kernel", "warm", "fill")

DESCRIPTION = """
Run every check again on cells that are already built, and build nothing. With `--image` or `--here`
it needs no matrix: it finds the kernel libraries and engines that are installed in that image or in
this Python, and checks those.
"""
EPILOG = """
The exit status is 1 if a check failed, and 3 if the machine stopped the work or nothing was
verified.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `verify`."""
    options.add_run_options(parser)
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--image",
        metavar="REF",
        help="check this image instead of cells; kmatrix need not have built it",
    )
    where.add_argument(
        "--here",
        action="store_true",
        help="check the Python that runs kmatrix instead of cells; needs no Docker",
    )
    with_either = parser.add_argument_group("with --image or --here")
    with_here = parser.add_argument_group("with --here")
    add_target_options(with_either, with_here)
    with_here.add_argument(
        "--one-file",
        type=Path,
        metavar="FILE",
        help="check nothing, and write a program that does `verify --here` on another host; "
        "`python3 FILE` needs only Python 3.10 or later, and no network",
    )


def add_target_options(
    with_either: argparse._ActionsContainer, with_here: argparse._ActionsContainer
) -> None:
    """Add the options that say what to check where no matrix does."""
    options.add_library(with_either)
    with_either.add_argument(
        "--arch",
        action="append",
        default=[],
        help="the GPU arch to check for, such as `gfx942` or `sm_90a`; may be repeated; default: "
        "that of this host's GPU",
    )
    with_either.add_argument(
        "--toolchain",
        action="store_true",
        help="accept a torch that cannot use a GPU, as in an image that only compiles kernels",
    )
    with_either.add_argument(
        "--warm",
        action="append",
        default=[],
        metavar="'KERNEL m=...'",
        help="instead of testing the kernels, check that they are precompiled for these shapes, "
        "as in `'fp8_gemm m=1,4096'`; may be repeated",
    )
    with_here.add_argument(
        "--fill",
        type=Path,
        metavar="DIR",
        help="compile the `--warm` shapes into this folder, for use as a pin's `warm.cache`; "
        "needs a GPU",
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    """Check cells, an image or this Python, or write the one-file zip."""
    _refuse_conflicts(args)
    if not args.here and args.image is None:
        from kmatrix.cli.build import verify_cells

        return verify_cells(args, context)
    wanted = DiscoveryOptions(
        library=args.library,
        archs=tuple(args.arch),
        toolchain=args.toolchain,
        only=options.shapes(args.kernel),
        warm=options.shapes(args.warm),
    )
    recipes = known_libraries.known(context.matrix.parent.resolve())
    recipes = [recipe for recipe in recipes if args.platform in (None, recipe.platform)]
    if args.one_file:
        zipapp.write(args.one_file, wanted.select(recipes))
        context.show(f"wrote {args.one_file}", {"file": str(args.one_file)})
        return 0
    if args.here:
        return _verify_here(args, context, recipes, wanted)
    return _verify_image(args, context, recipes, wanted)


def _refuse_conflicts(args: argparse.Namespace) -> None:
    is_here_or_image = args.here or args.image is not None
    if is_here_or_image and (args.cells or args.all):
        raise InputError("--image and --here take no cells")
    flag = _first_given(args, _NEED_HERE_OR_IMAGE)
    if flag and not is_here_or_image:
        raise InputError(f"{flag} goes with --here or --image")
    flag = _first_given(args, _NEED_HERE)
    if flag and not args.here:
        raise InputError(f"{flag} goes with --here")
    flag = _first_given(args, _NOT_KEPT_IN_ONE_FILE)
    if flag and args.one_file:
        hint = f"give it when you run the file: python3 {args.one_file} {flag}"
        raise InputError(f"--one-file does not keep {flag}", hint=hint)
    if args.one_file and args.one_file.is_dir():
        raise InputError(f"--one-file {args.one_file} is a folder")
    if args.fill and not args.warm:
        raise InputError("--fill needs shapes", hint="add --warm 'KERNEL m=...'")
    if args.warm and args.kernel:
        raise InputError("--warm and --kernel cannot be given together")


def _first_given(args: argparse.Namespace, names: Sequence[str]) -> str | None:
    """Return the first of these options that the user gave, spelt as a flag."""
    for name in names:
        if getattr(args, name):
            return "--" + name.replace("_", "-")
    return None


def _verify_here(
    args: argparse.Namespace,
    context: CommandContext,
    recipes: Sequence[PortableRecipe],
    wanted: DiscoveryOptions,
) -> int:
    """Check the libraries in this Python or, with `--fill`, compile their kernels."""
    here = LocalVerifier(Python(sys.executable, context.store), Steps(context.say))
    libraries = here.find(recipes, wanted)
    if not args.fill:
        return _show([here.verify(library) for library in libraries], args, context)
    cold_seconds = here.fill(libraries, args.fill)
    lines = [f"{name}: first call {seconds:.2f} s" for name, seconds in cold_seconds.items()]
    document = {"folder": os.fspath(args.fill), "cold_seconds": cold_seconds}
    context.show("\n".join([*lines, f"wrote {args.fill}"]), document)
    return 0


def _verify_image(
    args: argparse.Namespace,
    context: CommandContext,
    recipes: Sequence[PortableRecipe],
    wanted: DiscoveryOptions,
) -> int:
    """Check the libraries in the image that `--image` names."""
    from kmatrix.build.preflight import single_job_runner
    from kmatrix.build.verify_image import ImageVerifier
    from kmatrix.console.progress import live_progress
    from kmatrix.project.project import OfflineResolver

    project = context.optional_project()
    resolver = OfflineResolver(project) if project else None
    with live_progress() as progress:
        stages = single_job_runner(context.store, packages_only=context.packages_only)
        verifier = ImageVerifier.open(stages, args.image, progress, resolver)
        results = [verifier.verify(library) for library in verifier.find(recipes, wanted)]
    return _show(results, args, context)


def _show(results: list[CellResult], args: argparse.Namespace, context: CommandContext) -> int:
    """Print the results and return the exit status."""
    context.show(report.summary(results, context.stream), as_json(results))
    return exit_status(results, strict=args.strict, require_gpu=args.require_gpu)
