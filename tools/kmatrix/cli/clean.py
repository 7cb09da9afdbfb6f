"""`kmatrix clean`: free the disk that kmatrix used."""

import argparse
from dataclasses import asdict

from kmatrix.build.clean import clean
from kmatrix.cli.context import CommandContext
from kmatrix.daemon import Daemon
from kmatrix.errors import MachineError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Removes the images, sources, wheels and logs made through this store."
    parser.add_argument(
        "--keep-verified", action="store_true", help="keep each kmatrix:CELL image and its base"
    )
    parser.add_argument("--dry-run", action="store_true", help="only say what would be removed")


def run(args: argparse.Namespace, context: CommandContext) -> int:

    daemon = None
    try:
        daemon = Daemon.connect()
    except MachineError as error:
        context.say(f"warning: images are left as they are: {error.message}")
    context.say("measuring images and caches; with large ones this takes minutes")
    cleaned = clean(context.store, daemon, keep_verified=args.keep_verified, dry_run=args.dry_run)
    verb = "would remove" if args.dry_run else "removed"
    lines = [f"{verb} {tag}" for tag in cleaned.images] + [f"kept {tag}" for tag in cleaned.kept]
    lines.append(
        f"{verb} {cleaned.store_bytes / 1e9:.2f} GB from {context.store.root} "
        f"and {cleaned.build_cache_bytes / 1e9:.2f} GB of build cache"
    )
    context.show("\n".join(lines), asdict(cleaned))
    return 0 if daemon else 3
