"""`kmatrix warm`: compile a model's kernels with no GPU, into an image or a folder."""

import argparse
import sys
from pathlib import Path

from kmatrix.build.preflight import single_job_runner
from kmatrix.build.verify_image import open_image
from kmatrix.build.warm_image import full_tag, warm_image
from kmatrix.caches.fetching import fetch_kernels
from kmatrix.catalog.published import PublishedRepository
from kmatrix.cli import model_options
from kmatrix.cli.context import CommandContext
from kmatrix.console.progress import live_progress
from kmatrix.daemon import Image
from kmatrix.errors import InputError, KmatrixError
from kmatrix.host.log import Activity
from kmatrix.images.labels import FINGERPRINT
from kmatrix.matrix.device_profiles import find_profile
from kmatrix.matrix.known import Known
from kmatrix.probe_client.python import Python
from kmatrix.project.project import repository_name
from kmatrix.report import warm as report
from kmatrix.verify import warm_output
from kmatrix.verify.warming import WarmRequest, warm_here

_EXIT_STATUSES = {"passed": 0, "failed": 1, "skipped": 3}

DESCRIPTION = """
Run an engine with a model on a simulated GPU, and keep every kernel that it compiles: as one layer
on top of its image, or as a folder for a volume. A second start must then compile nothing. It needs
no matrix, no GPU and no weights. The words after `--` are the engine's own arguments: give those
that it has in production.
"""
EPILOG = """
The exit status is 1 if the engine failed or the second start compiled something, and 3 if the
machine stopped the work or the engine cannot run on a simulated GPU. No tag moves and no folder is
written unless it is 0.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `warm`."""
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument(
        "--image", metavar="REF", help="the engine's image; kmatrix need not have built it"
    )
    where.add_argument(
        "--here",
        action="store_true",
        help="use the engine in the Python that runs kmatrix; needs `--output`, and no Docker",
    )
    parser.add_argument(
        "--model",
        required=True,
        metavar="CONFIG",
        help="the model's Hugging Face id, its `config.json`, or the folder with that file",
    )
    parser.add_argument(
        "--device",
        required=True,
        help="the GPU that it will run on, such as `H100`; `kmatrix devices` lists them",
    )
    parser.add_argument("--tag", metavar="NEW", help="the name of the warm image")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="write the kernels to this new or empty folder, for a volume",
    )
    model_options.add(parser)
    parser.add_argument(
        "--engine", metavar="NAME", help="the engine to run, such as `vllm`, if there are several"
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    """Warm an image or this Python's engine, and print what was made."""
    _refuse_bad_destinations(args)
    known = Known(context.matrix.parent.resolve())
    device = find_profile(args.device, known.beside)
    model = model_options.read_model(args, context, known)
    request = WarmRequest(model, device, known, args.engine, args.output)
    warnings = _warnings(request, args)
    for warning in warnings:  # now, so that the user need not wait for kernels that would miss
        context.say(f"warning: {warning}")
    with live_progress() as progress:
        if args.here:
            python = Python(sys.executable, context.store)
            result = warm_here(python, request, Activity("here", progress))
        else:
            stages = single_job_runner(context.store, packages_only=context.packages_only)
            image = open_image(stages, args.image, progress)
            _fetch_published_kernels(image, context)
            result = warm_image(stages, image, request, args.tag, Activity(args.image, progress))
    context.show(report.terminal(result, context.stream), report.document(result, warnings))
    return _EXIT_STATUSES[result.check.status]


def _fetch_published_kernels(image: Image, context: CommandContext) -> None:
    """If the image is a published stack's, put the kernels that it has compiled in the store."""
    fingerprint = image.labels.get(FINGERPRINT)
    if not fingerprint or context.packages_only:
        return
    try:
        project = context.optional_project()
        repository = repository_name(None, project.matrix if project else None)
        if repository:
            fetch_kernels(PublishedRepository.open(repository), fingerprint, context.store)
    except (KmatrixError, OSError) as error:
        context.say(f"warning: no published kernel is reused: {error}")


def _refuse_bad_destinations(args: argparse.Namespace) -> None:
    """Raise InputError now if the result could not be kept, since making it takes minutes."""
    if args.here and args.tag is not None:
        raise InputError("--here makes no image, so it takes no --tag", hint="use --output DIR")
    if args.tag is None and args.output is None:
        choices = "--output DIR" if args.here else "--tag NEW, --output DIR or both"
        raise InputError("nothing says where the kernels should go", hint=f"add {choices}")
    if args.tag is not None:
        full_tag(args.tag)
    if args.output:
        warm_output.require_free(args.output)


def _warnings(request: WarmRequest, args: argparse.Namespace) -> list[str]:
    """Return the reasons why kernels that pass the check might still miss in production."""
    warnings = []
    if not request.device.is_captured:
        warnings.append(
            f"the profile {request.device.name} is from documents, so a real GPU may choose other "
            "kernels; `kmatrix devices --capture` makes a profile on one"
        )
    if not args.served_as and not request.model.origin:
        warnings.append(
            f"the kernels are for a model that the engine gets as {request.model.served_as!r}; "
            "if production has another id or path, name it with --served-as"
        )
    return warnings
