"""Stand in for ninja in a prebuild, and reuse each module whose inputs have not changed.

    module_cache.py TREE NINJA ARGUMENT...

AITER generates a module's sources, writes a build.ninja, and runs ninja on it. So the key is taken
only then, and holds whatever its Python has decided: the commands, the variables, every file that
the commands name, and every header that those may include. KMATRIX_INPUTS stands for the compilers.
"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 16 << 30  # of all entries; those that were used last are kept
_BUILDS_THE_DEFAULT = re.compile(r"( -v| -j ?[\d.]+)*")
# These differ between commits or machines, and no compiler reads them.
_IDLE_VARIABLE = re.compile(
    r"KMATRIX_(?!INPUTS)\w+|MAX_JOBS|PREBUILD_THREAD_NUM|AITER_FLYDSL_AOT_WORKERS|HOSTNAME"
    r"|TRACE(PARENT|STATE)|OTEL_\w+|(?i:\w+_proxy)"
)
_PATH_OPTION = re.compile(r"^(-I|-L|-isystem|-iquote|-idirafter|-include|@)")
# Also `__has_include`, and a name in a macro, which a header of the base may include.
_HEADER = re.compile(rb'(?:include(?:_next)?[ \t(]*|define[ \t]+\w+[ \t]+)[<"]([^>"\n\0]+)[>"]')
_UNFOLLOWABLE = re.compile(rb'(?m)^[ \t]*#[ \t]*(include(_next)?\b(?![ \t]*[<"])|embed)|\.incbin')


class Unfollowable(Exception):
    """A module reads a file whose name cannot be told from its source."""


def inputs(words: Sequence[str], own_folders: Sequence[str], tree: Path) -> dict[str, str]:
    """Return the hash of each file that commands with these words may read.

    An `#include` is followed under any condition, and into every folder that has the name. So the
    result also changes when a new header hides an old one.
    """
    parts = [part for word in words for part in re.split("[=,]", word)]
    paths = [*dict.fromkeys(_PATH_OPTION.sub("", part).strip('<">') or "." for part in parts)]
    folders = [*filter(os.path.isdir, paths), *own_folders]
    linked = [f"lib{word[2:]}{end}" for word in words if word[:2] == "-l" for end in (".so", ".a")]
    linked += [word[3:] for word in words if word.startswith("-l:")]
    in_tree = [folder for folder in folders if Path(folder).resolve().is_relative_to(tree)]
    # A flag may also name a header, as `-include` does.
    waiting = [*_found(paths, folders), *_found(linked, in_tree)]
    hashes: dict[str, str] = {}
    searched: set[str] = set()
    while waiting:
        path = Path(waiting.pop())
        place = str(path.parent.resolve() / path.name)
        if place in hashes:
            continue
        content = path.read_bytes()
        hashes[place] = hashlib.sha256(content).hexdigest()
        if content.startswith(b"\x7fELF"):
            continue
        if Path(place).is_relative_to(tree) and _UNFOLLOWABLE.search(content):
            raise Unfollowable(f"{place} reads a file that a macro or the assembler names")
        names = set(map(os.fsdecode, _HEADER.findall(content)))
        waiting += [*_found(names, [str(Path(place).parent)]), *_found(names - searched, folders)]
        searched |= names
    return hashes


def _found(names: Iterable[str], folders: Sequence[str]) -> list[str]:
    paths = (os.path.join(folder, name) for name in names for folder in folders)  # noqa: PTH118
    return list(filter(os.path.isfile, dict.fromkeys(paths)))


def _own_folders(compilers: Iterable[str]) -> list[str]:
    """Return the folders in which these compilers look for headers without being told to."""
    folders = []
    for compiler in sorted(compilers):
        language = ["hip", "--offload-host-only"] if "hipcc" in compiler else ["c++"]
        report = _output([compiler, "-v", "-E", "-x", *language, os.devnull, "-o", os.devnull])
        folders += re.findall(r"(?m)^ (/\S+)$", report)
    return folders


def _output(command: Sequence[str]) -> str:
    return os.fsdecode(subprocess.check_output(command, stderr=subprocess.STDOUT))


def plan(ninja: str, tree: Path) -> tuple[str, list[str]]:
    """Return the key of the build in the working folder, and the files that it makes."""
    targets = _output([ninja, "-t", "targets", "all"]).splitlines()
    outputs = sorted(line.rpartition(": ")[0] for line in targets)
    commands = [shlex.split(line) for line in _output([ninja, "-t", "commands"]).splitlines()]
    # What a link reads may be named only in a file of arguments, which ninja has yet to write.
    rules = Path("build.ninja").read_text()
    words = [*(word for command in commands for word in command), *rules.split()]
    words = [word for word in dict.fromkeys(words) if word not in outputs]
    files = inputs(words, _own_folders({command[0] for command in commands}), tree)
    env = sorted(item for item in os.environ.items() if not _IDLE_VARIABLE.fullmatch(item[0]))
    whole = [str(Path.cwd()), rules, commands, env, sorted(files.items())]
    return hashlib.sha256(repr(whole).encode()).hexdigest(), outputs


def restore(entry: Path, outputs: Sequence[str]) -> bool:
    """Write an entry's files, unless it is absent or damaged."""
    try:
        with zipfile.ZipFile(entry) as kept:
            if kept.comment != entry.name.encode() or kept.testzip():
                return False
            members = [kept.getinfo(str(index)) for index in range(len(outputs))]
            for output, member in zip(outputs, members, strict=True):
                Path(output).write_bytes(kept.read(member))
                Path(output).chmod(member.external_attr >> 16 & 0o777)
        entry.touch()
    except (OSError, KeyError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error):
        for output in outputs:  # or ninja might take one for done
            Path(output).unlink(missing_ok=True)
        return False
    return True


def keep(entry: Path, outputs: Sequence[str]) -> None:
    """Store a build's files, objects too, since a later step of a prebuild may link those."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    draft = entry.with_name(os.urandom(8).hex())  # other builds use this cache meanwhile
    with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as kept:
        kept.comment = entry.name.encode()
        for index, output in enumerate(outputs):
            kept.write(output, str(index))
    draft.replace(entry)
    total = 0
    for each in sorted(entry.parent.iterdir(), key=os.path.getmtime, reverse=True):
        total += each.stat().st_size
        if total > _MOST_BYTES:
            each.unlink()


def main(tree: Path, ninja: str, arguments: list[str]) -> int:
    """Do what ninja would, and return its exit status."""
    if not _BUILDS_THE_DEFAULT.fullmatch("".join(f" {each}" for each in arguments)):
        return subprocess.call([ninja, *arguments])
    try:
        key, outputs = plan(ninja, tree)
    except (Unfollowable, OSError, ValueError, subprocess.CalledProcessError) as error:
        _report(f"compiling {Path.cwd()}, which cannot be reused: {error}")
        return subprocess.call([ninja, *arguments])
    entry = Path(os.environ["KMATRIX_BUILD_CACHE"], "aiter-prebuild", key)
    modules = ", ".join(name for name in outputs if not name.endswith(".o"))
    if restore(entry, outputs):
        _report(f"reusing {modules}, whose inputs are unchanged")
        return 0
    _report(f"compiling {modules}")
    status = subprocess.call([ninja, *arguments])
    if status == 0:
        with suppress(OSError):
            keep(entry, outputs)
    return status


def _report(text: str) -> None:
    """Leave a line for prebuild.py to print, since AITER hides the output of a build that works."""
    with Path(os.environ["KMATRIX_MODULE_REPORT"]).open("a") as report:
        report.write(f"{text}\n")


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]))
