"""The findings do not depend on how the tokens of either side are spaced."""

import ast
import io
import random
import tokenize

import pytest

PADDING = "#" * 3000 + "\n"  # a file this large is parsed in pieces
LIBRARY = {
    "lib/__init__.py": """
import sys
import torch
def f(a): ...
def setup():
    global late, later
    late = later = 1
class Thing:
    def __init__(self):
        self.size = 1
Thing.extra = 1
@torch.library.custom_op("lib::op")
def implementation(a): ...
""",
    "lib/made.py": "globals()['made'] = 1\n",
    "lib/modes.py": "import enum\nclass QuantMode(enum.IntEnum):\n    A = 0\n    B = 1\n",
}
WRAPPER = """
import os, lib as k
class Holder:
    held = k
def get():
    return k
"""
# Each is a module of the engine, with one finding.
MODULES = {
    "relative": "from .w import k\nk.gone1()",
    "bracketed": "import os\nfrom eng.w import (get, k)\ndef g():\n    k.gone2()",
    "module": "from . import w\ndef g():\n    w.k.gone3()",
    "dotted": "import eng.w\ndef g():\n    eng.w.get().gone4()",
    "star": "from .w import *\ndef g():\n    k.gone5()",
    "member": "from .w import Holder\ndef g():\n    Holder.held.gone6()",
    "heir": "from .w import Holder\nclass B(Holder):\n    def m(self):\n        self.held.gone7()",
    "local": "def a(): ...\ndef g():\n    import os, lib\n    lib.gone8()",
    "operator": "import torch\ndef g():\n    torch.ops.lib.op(1, 2)",
    "loaded": "import importlib\ndef g():\n    importlib.import_module('lib').gone9()",
    "leak": "from flashinfer.a import b",
    "copy": "from enum import IntEnum\nfrom lib.modes import QuantMode as Q\nQ(1)\n"
    "class QuantMode(IntEnum):\n    A = 1\n    B = 0",
    "caller": "def g():\n    from lib import gone10\ndef h():\n    try:\n        g()\n"
    "    except ImportError:\n        pass",
    "asker": "from .lib_ops import absent",
}
ENGINE = {f"eng/{name}.py": f"{text}\n" for name, text in MODULES.items()} | {
    "eng/w.py": WRAPPER,
    "eng/lib_ops.py": "from lib import f\n",
    "eng/fine.py": "import lib.made\nlib.later, lib.made.made, lib.Thing().size, lib.Thing.extra\n",
}
GAPS = ["", " ", " ", "  ", "\t", "\f", " \\\n", "\\\n  "]
GAPS_IN_BRACKETS = [*GAPS, "\n", "  # a ) comment\n"]
SIMPLE_STARTS = ("import", "from", "return", "global")


def respelled(source, rng):
    """The same program with other gaps between its tokens, and with some lines joined by `;`."""
    lines, depth, indent, line, last = [], 0, 0, "", ""
    step = rng.choice([" ", "    ", "\t"])
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        indent += (token.type == tokenize.INDENT) - (token.type == tokenize.DEDENT)
        if token.type == tokenize.NEWLINE:
            lines.append(
                line + rng.choice(["", " ", "#", "" if last == ":" or "@" in line else ";"])
            )
            line = ""
        elif text := token.string.strip():
            if line:
                gap = rng.choice(GAPS_IN_BRACKETS if depth else GAPS)
                line += gap or " " * (last[-1].isalnum() and (text[0].isalnum() or text[0] == "_"))
            else:
                line = "\f" * (rng.random() < 0.05) + step * indent
                line += rng.choice(["", "import os;"]) if text in SIMPLE_STARTS else ""
            depth += (text in "([{") - (text in ")]}")
            line, last = line + text, text
    result = "\n".join(lines) + "\n"
    ast.parse(result)
    return (result + rng.choice(["", PADDING])).encode()


def outcome(run, engine, library):
    findings = run(engine, library, platform="rocm").findings
    return sorted((f.file, f.kind, f.symbol, f.guarded) for f in findings)


def test_each_module_has_a_finding_when_it_is_spelled_plainly(run):
    files = {file for file, *_ in outcome(run, ENGINE, LIBRARY)}
    assert files == {f"eng/{name}.py" for name in MODULES}


@pytest.mark.parametrize("seed", range(60))
def test_other_spacing_gives_the_same_findings(seed, run):
    rng = random.Random(seed)
    engine, library = (
        {file: respelled(text, rng) for file, text in side.items()} for side in (ENGINE, LIBRARY)
    )
    assert outcome(run, engine, library) == outcome(run, ENGINE, LIBRARY)
