import argparse
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kmatrix.cli import options
from kmatrix.cli.context import CommandContext
from kmatrix.console.text import plain, table
from kmatrix.errors import InputError
from kmatrix.matrix.aliases import check_aliases

if TYPE_CHECKING:
    from kmatrix.host.log import ProgressReporter
    from kmatrix.project.project import Project
    from kmatrix.publish.item import PublishItem
    from kmatrix.publish.run import Publication
    from kmatrix.publish.uploader import UploadResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_cells(parser, "all that this machine has built or checked")
    add = parser.add_argument
    add("--repository", help="default: KMATRIX_REPOSITORY, or the matrix's `repository`")
    add(
        "--from",
        dest="exports",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="publish the exports in this folder, with no daemon; may be repeated",
    )
    add("--bases-only", action="store_true", help="push only the cells' bases")
    add("--dry-run", action="store_true", help="only say which tags would be written")
    add(
        "--allow-less-verified",
        action="store_true",
        help="move tags also from an image that ran on a GPU to one that has not",
    )
    add(
        "--allow-older",
        action="store_true",
        help="take a cell back to this pin, though a later one has been published",
    )
    add("--sbom", action="store_true", help="attach an SBOM, made by syft")
    add("--sign", metavar="KEY", help="sign each image with cosign and this key")
    add(
        "--rebuild-catalogue",
        action="store_true",
        help="only make the catalogue again, from the repository's records",
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    from kmatrix.console.progress import watching
    from kmatrix.project.project import repository_name
    from kmatrix.publish import run

    if args.rebuild_catalogue and (args.cells or args.exports or args.bases_only):
        raise InputError(
            "--rebuild-catalogue publishes nothing, so it takes no cells and no --from"
        )
    names_cells = bool(args.cells or args.platform or args.bases_only)
    needs_matrix = "file" in args or (names_cells and not args.exports)
    project = context.project() if needs_matrix or context.matrix.exists() else None
    if not (repository := repository_name(args.repository, project.matrix if project else None)):
        hint = "pass --repository, set KMATRIX_REPOSITORY, or give the matrix a `repository`"
        raise InputError("there is no repository to publish to", hint=hint)
    with watching() as progress:
        items = [] if args.rebuild_catalogue else _parcels(args, project, progress)
        strays = [item.name for item in items] if names_cells else ["*"]
        how = run.Options(
            args.dry_run,
            args.allow_less_verified,
            args.allow_older,
            args.sbom,
            args.sign,
            args.rebuild_catalogue,
            extra_record_cells=()
            if args.exports or args.bases_only or args.rebuild_catalogue
            else strays,
        )
        done = run.publish(repository, items, context.store, progress, how)
    context.show(_summary(done, context, dry_run=args.dry_run), _document(done, args.dry_run))
    return _exit_status(args, done, context)


def _parcels(
    args: argparse.Namespace, project: "Project | None", watcher: "ProgressReporter"
) -> list["PublishItem"]:
    from dataclasses import replace

    from kmatrix.build.resolver import Resolver
    from kmatrix.matrix.selection import Selection
    from kmatrix.publish import export, gather, run

    matrix = project.matrix if project else None
    if matrix:
        check_aliases(matrix)
    if args.exports:
        found = run.chosen(export.read(args.exports), matrix, args.cells, args.platform)
        return [replace(item, card=None) for item in found] if args.bases_only else found
    if not project:
        return []
    cells = Selection(args.cells, args.platform, everything=True).apply(project.matrix)
    collect = gather.of_bases if args.bases_only else gather.of_cells
    return list(collect(Resolver(project, watcher, "refuse"), cells))


def _exit_status(args: argparse.Namespace, done: "Publication", context: CommandContext) -> int:
    results = [*done.cells, *done.bases]
    if stops := {sent.exit_status for sent in results} - {0}:
        return min(stops)
    if args.exports or args.rebuild_catalogue:
        return 0
    if all(sent.status == "unbuilt" for sent in results):
        context.say("there is nothing to publish: run `kmatrix build` or `kmatrix verify` first")
        return 3
    if args.cells and any(sent.status == "failed" for sent in results):
        return 1
    return 3 if args.cells and not any(sent.digest for sent in results) else 0


def _summary(done: "Publication", context: CommandContext, *, dry_run: bool) -> str:
    def row(sent: "UploadResult") -> tuple[str, ...]:
        pushed = "to push" if dry_run else "pushed"
        image = pushed if sent.pushed else "there already" if sent.digest else "-"
        return plain(sent.name), sent.status, image, str(sent.records), ", ".join(sent.tags)

    results = [*done.bases, *done.cells]
    lines = [plain(f"{sent.name}: {note}") for sent in results for note in sent.notes]
    if results:
        heading = ("cell" if done.cells else "base", "status", "image", "new records", "tags")
        lines.append(table([heading, *map(row, results)], context.stream))
    count = f"{len(done.written)} tag{'s' * (len(done.written) > 1)}"
    if not done.written:
        lines.append(f"{done.repository} is up to date")
    elif dry_run:
        lines.append("\n  ".join([f"would write {count} to {done.repository}:", *done.written]))
    else:
        lines.append(f"wrote {count} to {done.repository}")
    return "\n".join(lines)


def _document(done: "Publication", dry_run: bool) -> dict[str, Any]:
    def entry(sent: "UploadResult") -> dict[str, Any]:
        facts = {k: v for k, v in asdict(sent).items() if k not in ("name", "exit_status")}
        facts["tags"] = [f"{done.repository}:{tag}" for tag in sent.tags]
        # A rehearsal compresses nothing, so it does not know the digest.
        return {"id": sent.name, **facts, **({"digest": None} if dry_run and sent.pushed else {})}

    return {
        "repository": done.repository,
        "dry_run": dry_run,
        "cells": list(map(entry, done.cells)),
        "bases": list(map(entry, done.bases)),
        "written": done.written,
    }
