"""Options that several commands share."""

import argparse
from collections.abc import Sequence
from functools import partial


def add_cells(parser: argparse.ArgumentParser, absent: str) -> None:
    parser.add_argument(
        "cells", nargs="*", metavar="CELLS", help=f"names or globs; if none, {absent}"
    )
    parser.add_argument("--platform", choices=("rocm", "cuda"), help="only this platform's cells")


def add_emulate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--emulate", action="store_true", help="allow bases for another CPU")


def add_running(parser: argparse.ArgumentParser) -> None:
    add_cells(parser, "the matrix's `default`")
    parser.add_argument("--all", action="store_true", help="every cell, not only the default ones")
    parser.add_argument(
        "-j", "--jobs", type=_count, help="cells at once; default: what memory allows"
    )
    add_demands(parser, "cell")


def add_demands(parser: argparse.ArgumentParser, subject: str) -> None:
    add = partial(parser.add_argument, action="store_true")
    add("--strict", help=f"exit 3 if any {subject} is skipped")
    add("--require-gpu", help=f"exit 3 unless each {subject}'s kernels ran on a GPU")


def add_json(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document on stdout")


def add_library(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--library", metavar="RECIPE", help="default: each that is installed")
    parser.add_argument(
        "--kernel",
        action="append",
        default=[],
        metavar="'KERNEL [m=...]'",
        help="on the GPU, only this kernel, and perhaps at other sizes",
    )


def shapes(texts: Sequence[str]) -> tuple[tuple[str, dict[str, int]], ...]:
    from kmatrix.matrix.library import parse_shapes

    return tuple(shape for text in texts for shape in parse_shapes(text))


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)
