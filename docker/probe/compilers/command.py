"""Understand a compiler's command line, if it compiles one source into one file."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_SOURCE_SUFFIXES = (".cu", ".c", ".cc", ".cpp", ".cxx")
_CUBIN = ("-cubin", "--cubin")
_NO_LINK = ("-c", "--compile", "-ptx", "--ptx", "-fatbin", "--fatbin", *_CUBIN)
_SAFE_IN_A_LIST = re.compile(r"[\w/.-]+")  # nvcc splits one at commas, and gives it to a shell
_LINKER_FLAG = re.compile(r"-shared$|-[lL].|-Wl,")
_WRITES_DEPFILE = re.compile(r"-MM?D$|--generate-(nonsystem-)?dependencies-with-compile$")
# The options whose values we need, by the role of the value.
_OPTIONS = {
    "-o": "output",
    "--output-file": "output",
    "-MF": "depfile",
    "--dependency-output": "depfile",
    "-ccbin": "host",
    "--compiler-bindir": "host",
    "-I": "-I",
    "--include-path": "-I",
    "-isystem": "-isystem",
    "--system-include": "-isystem",
}
# Options that read or write more files, or make the output depend on this machine or this moment.
# nvcc passes options on in lists, so they are looked for after a comma or an equals sign too.
_NOT_REPEATABLE = re.compile(
    r"(^|[,= ])(@|-M|-B|-E\b|-S\b|-v$|-###|-i[a-z]{4}|-I|-Wp,|-Xclang|--?(keep|save-temps|dryrun"
    r"|time|optf|options-file|odir|output-directory|preprocess|pre-include|generate-dep|dependency"
    r"|sysroot|specs|coverage|run|dlink|device-link|lib|no-?prof|dont-use-profile|config)\b"
    r"|-f(profile|plugin|dump|module|stack-usage|test-coverage|time|auto-profile|syntax-only)"
    r"|-gsplit-dwarf)|\bnative\b"
)
_HIP_PATH = re.compile(r"^(?!-D).*(/|-(path|lib|dir|file|toolchain)=|list=|plugin)")


@dataclass(frozen=True)
class Invocation:
    """A start of a compiler, as the preloaded library reports it."""

    is_nvcc: bool
    program: str  # the path that was executed
    folder: Path  # the working folder
    arguments: Sequence[str]  # the first is the program's name
    env: Mapping[str, str]

    @property
    def is_hipcc(self) -> bool:
        """Whether it is AMD's compiler, which comes through the `launcher`."""
        return self.program.endswith("/hipcc")


@dataclass(frozen=True)
class Command:
    """A compile of one source, with its paths apart from its flags.

    Attributes:
        flags: All but the paths below and the flags that ask for a depfile.
        includes: Each `-I` or `-isystem` with its folder, in order.
        host: The host compiler that nvcc is told to use, or "".
        depfile: Where the caller wants the list of headers, as a rule for make.
        link: If the output is a shared library, the arguments that link it, less the object.
    """

    started: Invocation
    env: Mapping[str, str]
    source: Path
    output: Path
    flags: tuple[str, ...]
    includes: tuple[tuple[str, str], ...]
    host: str
    depfile: Path | None
    link: tuple[str, ...]

    @property
    def makes_cubin(self) -> bool:
        """Whether the output is a cubin."""
        return any(flag in _CUBIN for flag in self.flags)

    def arguments(self, source: Path, output: Path, depfile: Path) -> list[str]:
        """Return the arguments that compile a source, and list every header that it read."""
        listing = ["-MD", "-MF", str(depfile), "-MT", "output"]
        # For its own list nvcc preprocesses the source a second time, as host code, which is a
        # seventh of a kernel's time. A cubin needs one pass, and that one can write the list.
        if self.makes_cubin and _SAFE_IN_A_LIST.fullmatch(str(depfile)):
            listing = [f"-Xcompiler=-MD,-MT,output,-MF,{depfile}"]
        return [
            *self.flags,
            *(["-ccbin", self.host] if self.host else []),
            *(word for include in self.includes for word in include),
            *(*listing, "-o", str(output), str(source)),
        ]


def parse(started: Invocation) -> Command | None:
    """Return what a compiler is asked for, or None if it is best left to do that itself."""
    env, words = dict(started.env), list(started.arguments[1:])
    if started.is_nvcc:
        try:
            first, last = (env.pop(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
            words = [*shlex.split(first), *words, *shlex.split(last)]
        except ValueError:
            return None
    roles = list(_roles(words, is_nvcc=started.is_nvcc))
    if started.is_hipcc:
        # AITER tries each of its flags on an empty file.
        roles = [("source", os.devnull) if each == ("flag", os.devnull) else each for each in roles]
        if not _is_plain_hip([value for role, value in roles if role == "flag"]):
            return None

    def having(role: str) -> list[str]:
        return [value for each, value in roles if each == role]

    flags, outputs, sources = having("flag"), having("output"), having("source")
    depfiles, hosts = having("depfile"), having("host")
    if len(sources) != 1 or len(outputs) != 1 or len(hosts) > 1:
        return None
    if outputs[0].startswith("/dev/") and not outputs == sources == [os.devnull]:
        return None
    if len(depfiles) != len(having("wants depfile")) or len(depfiles) > 1 or outputs == ["-"]:
        return None
    if any(_NOT_REPEATABLE.search(flag) or _names_a_file(flag, started.folder) for flag in flags):
        return None

    link: list[str] = []
    if not any(flag in _NO_LINK for flag in flags):
        # Such as Triton's launchers. The object is kept, and the link is made anew every time.
        if started.is_nvcc or "-shared" not in flags or any(f.startswith("-x") for f in flags):
            return None
        link = [*flags, "-o", outputs[0]]
        flags = ["-c", *(flag for flag in flags if not _LINKER_FLAG.match(flag))]
    return Command(
        started,
        env,
        source=started.folder / sources[0],
        output=started.folder / outputs[0],
        flags=tuple(flags),
        includes=tuple(
            (role, str(started.folder / path)) for role, path in roles if role in ("-I", "-isystem")
        ),
        host=hosts[0] if hosts else "",
        depfile=started.folder / depfiles[0] if depfiles else None,
        link=tuple(link),
    )


def _roles(words: Sequence[str], *, is_nvcc: bool) -> Iterator[tuple[str, str]]:
    """Yield the role and the value of each argument, or of each option with its value."""
    remaining = iter(words)
    for word in remaining:
        name, _, value = word.partition("=")
        if word in _OPTIONS:
            role, value = _OPTIONS[word], next(remaining, "")
        elif is_nvcc and name in _OPTIONS:
            role = _OPTIONS[name]
        elif word.startswith("-I"):
            role, value = "-I", word.removeprefix("-I")
        elif _WRITES_DEPFILE.match(word):
            role, value = "wants depfile", word
        elif word.endswith(_SOURCE_SUFFIXES) and not word.startswith("-"):
            role, value = "source", word
        else:
            role, value = "flag", word
        is_list = is_nvcc and role in ("-I", "-isystem")
        yield from ((role, each) for each in (value.split(",") if is_list else [value]))


def _is_plain_hip(flags: Sequence[str]) -> bool:
    """Return whether hipcc is to make an object, with its own device libraries and no others."""
    return "-c" in flags and not any(_HIP_PATH.search(flag) for flag in flags)


def _names_a_file(flag: str, folder: Path) -> bool:
    """Return whether a flag may be another input, such as an object, or `-` for standard input."""
    if flag.startswith("-") or not flag:
        return flag == "-"
    return "/" in flag or (folder / flag[:255]).is_file()
