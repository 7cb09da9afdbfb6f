"""`kmatrix verify`: run the checks on built cells, on any image, or in this Python.

The one-file zip runs this module with no pydantic, PyYAML, rich or docker. Whatever needs them is
imported only in the branch that uses it.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from kmatrix.cli import model_options, options, verify_fit
from kmatrix.cli.context import CommandContext
from kmatrix.console.steps import Steps
from kmatrix.errors import InputError
from kmatrix.matrix.device_profiles import find_profile
from kmatrix.matrix.known import Known
from kmatrix.probe_client.python import Python
from kmatrix.records import CellResult, exit_status
from kmatrix.records.documents import as_json
from kmatrix.report import cells as report
from kmatrix.verify import zipapp
from kmatrix.verify.discovery import DiscoveryOptions
from kmatrix.verify.local import LocalVerifier
from kmatrix.verify.target import Simulation

# Options that are valid only in some combinations, by their names in the parsed arguments.
_NEED_HERE_OR_IMAGE = ("library", "engine", "arch", "toolchain", "kernel", "warm")
_NEED_HERE = ("fill", "one_file")
_NOT_KEPT_IN_ONE_FILE = (
    "require_gpu",
    "strict",
    "arch",
    "toolchain",
    "kernel",
    "warm",
    "fill",
    "simulate",
    "model",
)

DESCRIPTION = """
Run every check again on cells that are already built, and build nothing. With `--image` or `--here`
it needs no matrix: it finds the kernel libraries and engines that are installed in that image or in
this Python, and checks those. With `--model`, the words after `--` are the engine's own arguments.
Inside a warm image, `--here` only says whether the kernels fit this GPU and these arguments, unless
`--library`, `--engine` or `--require-gpu` asks for the checks.
"""
EPILOG = """
The exit status is 1 if a check failed, and 3 if the machine stopped the work or nothing was
verified.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `verify`."""
    options.add_run_options(parser)
    add_simulation_options(parser)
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


def add_simulation_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose a simulated GPU and a model, and accept an engine's arguments."""
    parser.add_argument(
        "--simulate",
        metavar="DEVICE",
        help="run `jit` and `serve` on a simulated GPU of this kind, such as `H100`; "
        "`kmatrix devices` lists them; default: for a cell, the matrix's devices",
    )
    parser.add_argument(
        "--model",
        metavar="CONFIG",
        help="serve this model on dummy weights: a Hugging Face id as `OWNER/NAME[@REVISION]`, a "
        "folder, or a `config.json`; without `--simulate` it needs a GPU; default: for a stack, "
        "its own models",
    )
    model_options.add(parser)


def add_target_options(
    with_either: argparse._ActionsContainer, with_here: argparse._ActionsContainer
) -> None:
    """Add the options that say what to check where no matrix does."""
    options.add_library(with_either)
    with_either.add_argument(
        "--engine",
        metavar="NAME",
        help="check only this engine, such as `vllm`; default: every installed engine that has a "
        "folder in `docker/engines/`",
    )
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
    is_about_the_fit = verify_fit.is_wanted(args)
    if not is_about_the_fit:
        _sort_out_engine_args(args)
    _refuse_conflicts(args)
    known = Known(context.matrix.parent.resolve())
    simulation = _simulation(args, context, known)
    if is_about_the_fit:
        return verify_fit.run(args, context, known, simulation)
    if not args.here and args.image is None:
        from kmatrix.cli.build import verify_cells

        _require_matrix(context)
        return verify_cells(args, context, simulation)
    wanted = DiscoveryOptions(
        library=args.library,
        archs=tuple(args.arch),
        toolchain=args.toolchain,
        only=options.shapes(args.kernel),
        warm=options.shapes(args.warm),
        platform=args.platform,
        engine=args.engine,
        simulation=simulation,
    )
    if args.one_file:
        recipes, engines = wanted.select(known.recipes), wanted.select_engines(known.engines)
        zipapp.write(args.one_file, recipes, engines, known.profiles)
        context.show(f"wrote {args.one_file}", {"file": str(args.one_file)})
        return 0
    if args.here:
        return _verify_here(args, context, known, wanted)
    return _verify_image(args, context, known, wanted)


def _sort_out_engine_args(args: argparse.Namespace) -> None:
    """Take the words after `--` for cells, as other commands do, unless there is a model."""
    flag = _first_given(args, ("served_as", "env"))
    if flag and args.model is None:
        raise InputError(f"{flag} goes with --model")
    if args.model is not None or not args.engine_args:
        return
    if args.engine_args[0].startswith("-"):
        raise InputError("an engine's arguments after `--` go with --model")
    args.cells += args.engine_args


def _require_matrix(context: CommandContext) -> None:
    """Point to `--image` and `--here` if there is no matrix. A new one has no cell to verify."""
    if not context.has_matrix:
        hint = "say what to check: --image REF, --here for this Python, or -f with your matrix"
        raise InputError(f"{context.matrix}: there is no such file", hint=hint)


def _simulation(args: argparse.Namespace, context: CommandContext, known: Known) -> Simulation:
    """Read the device and the model that the user names. Raise InputError if either is bad."""
    device = None if args.simulate is None else find_profile(args.simulate, known.beside)
    if args.model is None:
        return Simulation(device)
    return Simulation(device, model_options.read_model(args, context, known))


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
    if args.fill and (args.simulate or args.model):
        raise InputError("--fill runs no check, so it cannot go with --simulate or --model")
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
    known: Known,
    wanted: DiscoveryOptions,
) -> int:
    """Check the libraries in this Python or, with `--fill`, compile their kernels."""
    here = LocalVerifier(Python(sys.executable, context.store), Steps(context.say))
    libraries = here.find(known, wanted)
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
    known: Known,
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
        results = [verifier.verify(library) for library in verifier.find(known, wanted)]
    return _show(results, args, context)


def _show(results: list[CellResult], args: argparse.Namespace, context: CommandContext) -> int:
    """Print the results and return the exit status."""
    context.show(report.summary(results, context.stream), as_json(results))
    # A library that passes must not hide that the model or the device was never tried.
    strict = bool(args.strict or args.model or args.simulate)
    return exit_status(results, strict=strict, require_gpu=args.require_gpu)
