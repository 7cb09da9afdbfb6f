"""`kmatrix clean`: remove the images and cached files that kmatrix made."""

import argparse
from dataclasses import asdict

from kmatrix.build.clean import clean
from kmatrix.cli.context import CommandContext
from kmatrix.daemon import Daemon
from kmatrix.errors import MachineError

DESCRIPTION = """
Remove the images, sources, wheels and logs that were made through this store, and BuildKit's cache
of kmatrix's steps and of build contexts. Check results are kept, and so is a folder of the store
that you replaced with a link.
"""
EPILOG = """
If Docker cannot be reached, only the store is cleaned and the exit status is 3. While another
kmatrix on this machine uses the store or the daemon, nothing is removed and the exit status is 3.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `clean`."""
    parser.add_argument(
        "--keep-verified",
        action="store_true",
        help="keep each image that is tagged `kmatrix:CELL`, and its base",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="print what would be removed, and remove nothing"
    )


def run(args: argparse.Namespace, context: CommandContext) -> int:
    """Clean the store and the daemon, and print what was removed."""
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
