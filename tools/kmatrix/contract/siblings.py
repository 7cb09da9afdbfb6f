"""Read an engine together with the other top-level packages of its tree that it imports."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from kmatrix.contract.folders import FolderListing
from kmatrix.contract.layout import Package, read
from kmatrix.contract.model import UnreadableError
from kmatrix.contract.outline import Unit, dotted
from kmatrix.contract.spacing import imported_names, spaced
from kmatrix.contract.syntax import parse

# An engine's tests and benchmarks are left out, wherever they are.
LEFT_OUT = re.compile(r"/(?:tests?|benchmarks?)/")
_LOADERS = ("import_module", "__import__")


@dataclass(frozen=True)
class PackageWithSiblings(Package):
    """An engine's package, whose files include those of each sibling that it imports.

    A sibling's own imports count too. `library` is never taken for a sibling.
    """

    library: str = field(kw_only=True)

    @cached_property
    def _listing(self) -> FolderListing:
        whole = FolderListing([], {})
        unseen = {name: Package(name, self.parent, self.root) for name in self._sibling_names()}
        unseen = {name: other for name, other in unseen.items() if other.sources or other.broken}
        parts = [Package(self.name, self.parent, self.root)]
        for part in parts:
            whole.files.extend(part.files)
            whole.broken.update(part.broken)
            for module, file in part.sources.items():
                if unseen and not LEFT_OUT.search(file):
                    found = self._imported(module, self.read(file), frozenset(unseen))
                    parts += [unseen.pop(name) for name in sorted(found)]
        return whole

    def _sibling_names(self) -> set[str]:
        """Return the names that can be imported from beside the package, and belong with it."""
        entries = [entry.name for entry in self.parent.iterdir()]
        installed = [entry for entry in entries if entry.endswith(".dist-info")]
        if len(installed) > 1 or self.parent.name in ("site-packages", "dist-packages"):
            entries = list(self._installed_together(installed))
        names = {entry.removesuffix(".py") for entry in entries} - {self.name, self.library}
        return {name for name in names if name.isidentifier() and not LEFT_OUT.match(f"/{name}/")}

    def _installed_together(self, distributions: list[str]) -> Iterator[str]:
        """Yield what the engine's own distribution put at the top of site-packages."""
        own = re.compile(rf"\n{re.escape(self.name)}(?:/|\.py,)")
        for folder in distributions:
            if (self.parent / folder / "RECORD").is_file():
                record = "\n" + read(self.parent / folder, "RECORD").decode(errors="replace")
                if own.search(record):
                    yield from re.findall(r"\n([^/,\n]+)", record)

    def _imported(self, module: str, data: bytes, names: frozenset[str]) -> frozenset[str]:
        """Return those of the top-level names that a module imports."""
        # A string elsewhere is taken for a module only if the sibling is named after the engine.
        namesakes = {name for name in names if self.name in name}
        suspects = _suspects(data, names) | {name for name in namesakes if name.encode() in data}
        if not suspects:
            return frozenset()
        try:
            tree = parse(Unit.of_module(module, data).text)
        except UnreadableError:
            return frozenset(suspects)
        return names.intersection(name.partition(".")[0] for name in _modules_in(tree, namesakes))


def _suspects(data: bytes, names: frozenset[str]) -> set[str]:
    """Return the names that, going by its text, some source may import."""
    choice = "|".join(sorted(names))
    found = re.findall(spaced(rf"from~({choice})~(?:\.~\w+~)*import\b").encode(), data)
    plain = re.compile(rf"(?:^|,)[\s\\]*({choice})\b".encode())
    found += plain.findall(b",".join(imported_names(data)))
    if b"import_module" in data or b"__import__" in data:
        found += re.findall(rf"[\"']({choice})[.\"']".encode(), data)
    return {name.decode() for name in found}


def _modules_in(tree: ast.Module, namesakes: set[str]) -> Iterator[str]:
    """Yield each module that a tree imports by its absolute name, or names in a string."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module or ""
        elif isinstance(node, ast.Call) and dotted(node.func).endswith(_LOADERS):
            texts = (part for part in ast.walk(node) if isinstance(part, ast.Constant))
            yield from (text.value for text in texts if isinstance(text.value, str))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from namesakes.intersection(re.split(r"[.:]", node.value, maxsplit=1)[:1])
