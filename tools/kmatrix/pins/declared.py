"""Files that state versions and run nothing: requirements, metadata, JSON and bake files."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from kmatrix.pins.known import gpus
from kmatrix.pins.text import EMPTY, LocatedText, Variables
from kmatrix.pins.uses import PinUse, in_requirement

_STRING = r'"((?:[^"\\\n]|\\.)*)"'
_REF_KEYS = ("commit", "sha", "hash", "rev", "revision", "ref", "git_ref", "git_tag", "tag")
_REF_KEYS_TOO = ("branch", "version")


def requirements(file: LocatedText) -> Iterator[PinUse]:
    flat = file.blanked(r"(?m)(?<!\S)#.*").blanked(r"\\\r?\n")
    for line in re.finditer(r".+", flat.value):
        yield from in_requirement(flat.group(line, 0))


def metadata(file: LocatedText) -> Iterator[PinUse]:
    """The headers alone: the rest is a README."""
    headers = re.split(r"\n\r?\n", file.value, maxsplit=1)[0]
    for line in re.finditer(r"(?m)^Requires-Dist:(.*)", headers):
        yield from in_requirement(file.group(line, 1))


def project(file: LocatedText) -> Iterator[PinUse]:
    """The quoted requirements of a pyproject.toml or a setup.py, and `{git = ..., rev = ...}`."""
    for match in re.finditer(rf"#.*|{_STRING}|'([^'\n]*)'", file.value):
        if match.lastindex and re.match(r"git\+|[\w.-]+ *[\[=@(]", match[match.lastindex]):
            yield from in_requirement(file.group(match, match.lastindex))
    for table in re.finditer(r"(?m)^[^#\n]*\{[^}\n]*\bgit *= *\"([^\"]+)\"[^}\n]*", file.value):
        ref = re.compile(r'\b(rev|tag|branch) *= *"([^"]+)"').search(file.value, *table.span())
        url, named = file.group(table, 1), f"`{ref[1]} =`" if ref and ref[1] != "rev" else ""
        yield PinUse("git", url, file.group(ref, 2) if ref else EMPTY, url.span, needs_name=named)


def bake(file: LocatedText) -> Variables:
    found, flat = Variables(), file.blanked(r"(?m)(?<!\S)(#|//).*")
    default = r'variable\s+"(\w+)"\s*\{[^}]*?\bdefault\s*=\s*"([^"$]*)"'
    for pattern in (default, r'(?m)(?:^|[{,])\s*"?(\w+)"?\s*=\s*"([^"$]*)"'):
        for match in re.finditer(pattern, flat.value):
            value = flat.group(match, 2).assigned(match[1], (), frozenset())
            found.values[match[1]] = [*found.values.get(match[1], ()), value]
    return found


def _strings(file: LocatedText) -> Iterator[tuple[tuple[str, ...], LocatedText]]:
    """Each string of a JSON document, after the keys and the positions that lead to it."""
    path: list[str] = []
    for token in re.finditer(rf"{_STRING}(\s*:)?|[][{{}},]", file.value):
        if token[0] in ("{", "["):
            path.append("")
        elif token[0] in ("}", "]"):
            del path[-1:]
        elif token[0] == "," or token[2]:
            path[-1:] = [token[1] if token[2] else f"#{token.start()}"]
        else:
            yield tuple(path), file.group(token, 1)


def json(file: LocatedText, is_library: Callable[[str], bool]) -> tuple[list[PinUse], Variables]:
    """An object about a library is a use. Any other key may be the name of a variable."""
    objects: dict[tuple[str, ...], dict[str, LocatedText]] = defaultdict(dict)
    variables = Variables()
    uses: list[PinUse] = []
    for path, text in _strings(file):
        *parents, key = path or ("",)
        name = parents[-1] if parents and key in ("default", "value") else key
        value = text.assigned(name, (), gpus(" ".join(k for k in path if not k.startswith("#"))))
        variables.values[name] = [*variables.values.get(name, ()), value]
        objects[tuple(parents)][key.lower()] = value
        if " " not in text.value.replace(" @ ", "@"):
            uses += in_requirement(value)
    for path, members in objects.items():
        ref = next((members[key] for key in _REF_KEYS + _REF_KEYS_TOO if key in members), None)
        urls = [v for k, v in members.items() if re.search("repo|url|git$", k) and "/" in v.value]
        if ref and urls:
            uses.append(PinUse("git", urls[0], ref, ref.span))
        elif ref and path and is_library(path[-1]) and members.get("version") != ref:
            uses.append(PinUse("git", LocatedText.of(path[-1]), ref, ref.span))
    return uses, variables
