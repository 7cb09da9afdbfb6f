"""The command line of the file that `verify --here --one-file` writes."""

import argparse
from collections.abc import Sequence

from kmatrix import cli
from kmatrix.cli import options, verify


def main(prog: str, argv: Sequence[str]) -> int:
    """`verify --here`, with a help that leaves out what is for cells and images."""
    if not {"-h", "--help"} & set(argv):
        return cli.main(["verify", "--here", *argv], prog=prog)
    parser = argparse.ArgumentParser(prog, description="run kmatrix's checks in this Python")
    verify.add_subject(parser, parser)
    options.add_demands(parser, "library")
    options.add_json(parser)
    parser.print_help()
    return 0
