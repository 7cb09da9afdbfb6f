"""`kmatrix publish`: push the images that passed, and all check results, to a registry."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from kmatrix.build.resolver import Resolver
from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.console.progress import live_progress
from kmatrix.console.text import plain, table
from kmatrix.errors import InputError
from kmatrix.host.log import ProgressReporter
from kmatrix.matrix.aliases import check_aliases
from kmatrix.matrix.selection import Selection
from kmatrix.project.project import Project, repository_name
from kmatrix.publish import export, gather
from kmatrix.publish import run as publishing
from kmatrix.publish.item import PublishItem
from kmatrix.publish.run import Publication
from kmatrix.publish.selection import select_exports
from kmatrix.publish.uploader import UploadResult

DESCRIPTION = """
Push each image that passed to a repository, with its base, its wheel and its caches. The check
results of every cell are pushed too, failures included. `pull` and `report` then work from the
repository alone, and `build` reuses what is there. Nothing is uploaded twice.
"""
EPILOG = """
The exit status is 1 if a cell named in CELLS has failed. It is 3 if the registry is down or denies
access, a tested image is gone, or there is nothing to publish.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `publish`."""
    options.add_cells(parser, "all that this machine has built or checked")
    parser.add_argument(
        "--repository",
        help="the repository to push to, such as `ghcr.io/example/kernels`; default: "
        "`KMATRIX_REPOSITORY`, or else the matrix's `repository`",
    )
    parser.add_argument(
        "--from",
        dest="exports",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="publish what `kmatrix build --export` saved in or below this folder, with no "
        "Docker; may be repeated",
    )
    parser.add_argument(
        "--bases-only", action="store_true", help="push the selected cells' bases, and no cell"
    )
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="list the tags that would be written, and push nothing",
    )
    parser.add_argument(
        "--allow-less-verified",
        action="store_true",
        help="let a cell's tags move from an image whose kernels ran on a GPU to one whose "
        "kernels have not",
    )
    parser.add_argument(
        "--allow-older",
        action="store_true",
        help="let a cell's tags move back to an older pin than the published one, to roll back",
    )
    parser.add_argument(
        "--sbom",
        action="store_true",
        help="attach an SPDX bill of materials to each image; needs `syft`",
    )
    parser.add_argument(
        "--sign",
        metavar="KEY",
        help="sign each image with `cosign`; KEY is a file, `env://NAME` or a KMS address, and "
        "its password is read from `COSIGN_PASSWORD`",
    )
    parser.add_argument(
        "--rebuild-catalogue",
        action="store_true",
        help="push no cell, and rebuild the repository's catalogue from the results that it "
        "holds; needs no matrix",
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    """Publish the selected cells, and print what was written."""
    if args.rebuild_catalogue and (args.cells or args.exports or args.bases_only):
        raise InputError(
            "--rebuild-catalogue publishes nothing, so it takes no cells and no --from"
        )
    names_cells = bool(args.cells or args.platform or args.bases_only)
    needs_matrix = context.matrix_is_named or (names_cells and not args.exports)
    project = context.project() if needs_matrix or context.matrix.exists() else None
    repository = repository_name(args.repository, project.matrix if project else None)
    if not repository:
        hint = "pass --repository, set KMATRIX_REPOSITORY, or give the matrix a `repository`"
        raise InputError("there is no repository to publish to", hint=hint)
    with live_progress() as progress:
        items = [] if args.rebuild_catalogue else _items(args, project, repository, progress)
        settings = publishing.Options(
            dry_run=args.dry_run,
            allow_less_verified=args.allow_less_verified,
            allow_older=args.allow_older,
            sbom=args.sbom,
            sign=args.sign,
            rebuild_catalogue=args.rebuild_catalogue,
            extra_record_cells=_extra_record_cells(args, items),
        )
        publication = publishing.publish(repository, items, context.store, progress, settings)
    text = _summary(publication, context, dry_run=args.dry_run)
    context.show(text, _document(publication, dry_run=args.dry_run))
    return _exit_status(args, publication, context)


def _items(
    args: argparse.Namespace, project: Project | None, repository: str, progress: ProgressReporter
) -> list[PublishItem]:
    """Return what to publish: the contents of `--from`, or what this machine has built."""
    matrix = project.matrix if project else None
    if matrix:
        check_aliases(matrix)
    if args.exports:
        found = select_exports(export.read(args.exports), matrix, args.cells, args.platform)
        return [replace(item, card=None) for item in found] if args.bases_only else found
    if not project:
        return []
    cells = Selection(args.cells, args.platform, everything=True).apply(project.matrix)
    collect = gather.of_bases if args.bases_only else gather.of_cells
    return list(collect(Resolver(project, progress, "refuse", repository=repository), cells))


def _extra_record_cells(args: argparse.Namespace, items: list[PublishItem]) -> list[str]:
    """Return globs for the cells whose records are published even for images built elsewhere."""
    if args.exports or args.bases_only or args.rebuild_catalogue:
        return []
    if args.cells or args.platform:
        return [item.name for item in items]
    return ["*"]


def _exit_status(
    args: argparse.Namespace, publication: Publication, context: CommandContext
) -> int:
    """Return the exit status. A failed or unpublished cell counts only if cells were named."""
    results = [*publication.cells, *publication.bases]
    error_statuses = {upload.exit_status for upload in results} - {0}
    if error_statuses:
        return min(error_statuses)
    if args.exports or args.rebuild_catalogue:
        return 0
    if all(upload.status == "unbuilt" for upload in results):
        context.say("there is nothing to publish: run `kmatrix build` or `kmatrix verify` first")
        return 3
    if args.cells and any(upload.status == "failed" for upload in results):
        return 1
    return 3 if args.cells and not any(upload.digest for upload in results) else 0


def _summary(publication: Publication, context: CommandContext, *, dry_run: bool) -> str:
    """Return the result as text: notes, a table, and the tags that were written."""

    def row(upload: UploadResult) -> tuple[str, ...]:
        if upload.pushed:
            image = "to push" if dry_run else "pushed"
        else:
            image = "there already" if upload.digest else "-"
        return plain(upload.name), upload.status, image, str(upload.records), ", ".join(upload.tags)

    results = [*publication.bases, *publication.cells]
    lines = [plain(f"{upload.name}: {note}") for upload in results for note in upload.notes]
    if results:
        noun = "cell" if publication.cells else "base"
        heading = (noun, "status", "image", "new records", "tags")
        lines.append(table([heading, *map(row, results)], context.stream))
    count = "1 tag" if len(publication.written) == 1 else f"{len(publication.written)} tags"
    if not publication.written:
        lines.append(f"{publication.repository} is up to date")
    elif dry_run:
        lines.append(f"would write {count} to {publication.repository}:")
        lines += [f"  {tag}" for tag in publication.written]
    else:
        lines.append(f"wrote {count} to {publication.repository}")
    return "\n".join(lines)


def _document(publication: Publication, *, dry_run: bool) -> dict[str, Any]:
    """Return the result as the JSON that `--json` prints."""

    def entry(upload: UploadResult) -> dict[str, Any]:
        facts: dict[str, Any] = {"id": upload.name, **asdict(upload)}
        del facts["name"], facts["exit_status"]
        facts["tags"] = [f"{publication.repository}:{tag}" for tag in upload.tags]
        if dry_run and upload.pushed:
            facts["digest"] = None  # a dry run compresses nothing, so it cannot know the digest
        return facts

    return {
        "repository": publication.repository,
        "dry_run": dry_run,
        "cells": list(map(entry, publication.cells)),
        "bases": list(map(entry, publication.bases)),
        "written": publication.written,
    }
