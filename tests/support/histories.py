"""Write long git histories in one go, with `git fast-import`."""

import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kmatrix.store import Store
from tests.support import needs
from tests.support.git import Repo
from tests.support.sources import open_source

AITER = "amd-aiter==0.1.7.post2.dev18"
ENUMS = "csrc/include/aiter_enum.h"


class Script:
    """The input of `git fast-import`. Commits are numbered from 1 as they are added."""

    def __init__(self):
        self._parts = []
        self.count = 0

    def commit(self, files, subject="change", *, branch="main", parent=None, merge=None):
        """Add a commit and return its number. A file whose content is None is removed."""
        self.count += 1
        head = f"commit refs/heads/{branch}\nmark :{self.count}\n"
        head += f"committer tests <tests@example.invalid> {1_700_000_000 + self.count} +0000\n"
        self._parts += [head.encode(), _data(subject)]
        if parent:
            self._parts.append(f"from :{parent}\n".encode())
        if merge:
            self._parts.append(f"merge :{merge}\n".encode())
        for name, content in files.items():
            if content is None:
                self._parts.append(f"D {name}\n".encode())
            else:
                self._parts += [f"M 100644 inline {name}\n".encode(), _data(content)]
        return self.count

    def write(self, repo):
        """Import the commits into a repository, and return each one's SHA by its number."""
        marks = repo.path / ".git" / "marks"
        command = ["git", "-c", "core.compression=1", "fast-import", "--quiet"]
        command.append(f"--export-marks={marks}")
        subprocess.run(command, cwd=repo.path, input=b"".join(self._parts), check=True)
        return {int(n[1:]): sha for n, sha in map(str.split, marks.read_text().splitlines())}


def _data(content):
    data = content.encode() if isinstance(content, str) else content
    return b"data %d\n%s\n" % (len(data), data)


def linear(folder, first, changes, count):
    """Make a repository with a first commit and `count` more. Return it and the SHAs in order.

    `first` has the first commit's files, and `changes` those of some others, by index.
    """
    script = Script()
    script.commit(first, "start")
    for index in range(1, count + 1):
        script.commit({"NEWS": str(index), **changes.get(index, {})}, f"commit {index}")
    repo = Repo(folder)
    return repo, [sha for _, sha in sorted(script.write(repo).items())]


def files_of(folder):
    """Return the bytes of every file in a folder, by relative path."""
    found = (path for path in sorted(folder.rglob("*")) if "__pycache__" not in path.parts)
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in found if path.is_file()
    }


@dataclass
class AiterHistory:
    """A repository made by `aiter_history`, and the commit that a bisection must find."""

    path: Path
    line: list  # the first parents, from the good end to the bad
    culprit: str


def aiter_history(folder, *, culprit=317, count=500, seed=0):
    """Make a repository of real AITER and random edits to it, of which one shifts `QuantType`.

    Every tenth commit merges three more. About one in twenty leaves the package unparsable, the
    middle ones among them, and one in twenty-five edits the enum's header and does no harm.
    """
    needs.NETWORK.require()
    release = open_source(AITER, Store.default()).path
    tree = {f"aiter/{name}": data for name, data in files_of(release / "aiter").items()}
    for part in ("csrc", "gradlib", "hsa"):
        tree |= {f"{part}/{k}": v for k, v in files_of(release / "aiter_meta" / part).items()}
    tree |= {name: (release / name).read_bytes() for name in ("setup.py", "pyproject.toml")}
    rng, script = random.Random(seed), Script()
    python = [name for name in tree if name.endswith(".py") and name.startswith("aiter/")]
    cpp = [name for name in tree if name.endswith((".cu", ".h")) and name != ENUMS]
    starts = [count // 2 - 1, *rng.sample(range(5, count - 5), count // 60)]
    broken = {at for start in starts for at in range(start, start + 3)} - {culprit - 1, culprit}

    def edits():
        changed = {}
        for name in rng.sample(python, 2):
            changed[name] = tree[name] + b"\n\ndef added_%d(x):\n    return x\n" % script.count
        name = rng.choice(cpp)
        changed[name] = tree[name] + b"\n// edited in %d\n" % script.count
        tree.update(changed)
        return changed

    line = [script.commit(tree, "Import AITER")]
    for at in range(1, count + 1):
        files, side = edits(), None
        if at % 10 == 0:
            for _ in range(3):
                own = edits()
                files |= own
                side = script.commit(own, branch=f"topic{at}", parent=side or line[-1])
        if at == culprit:
            tree[ENUMS] = tree[ENUMS].replace(b"per_Token,", b"per_Token,\n    per_1x16,")
        elif at % 25 == 7:
            tree[ENUMS] += b"// a remark\n"
        init = "aiter/__init__.py"
        syntax_error = b"import (\n" if at in broken else b""
        files |= {ENUMS: tree[ENUMS], init: syntax_error + tree[init]}
        subject = "Add a quantization type" if at == culprit else f"Change {at}"
        line.append(script.commit(files, subject, parent=line[-1], merge=side))
    shas = script.write(Repo(folder))
    return AiterHistory(folder, [shas[number] for number in line], shas[line[culprit]])
