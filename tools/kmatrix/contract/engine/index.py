"""One pass over an engine's files, to learn which of them can matter."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property

from kmatrix.contract.layout import Package, package_of

_LEFT_OUT = re.compile(r"/(?:tests?|benchmarks?)/")
_IMPORTED = re.compile(rb"import (\([^)]*|.*(?:\\\r?\n.*)*)")
_TRY = re.compile(rb"try:"), re.compile(rb"suppress\(")  # apart, each is a quick search
_CALLED = re.compile(r"\b(\w+)\(")
_IMPORT = re.compile(r"(?:from (\.*)([\w.]*) )?import (\([^)]*|.*)")
_SEPARATORS = bytes.maketrans(b"(),.\\;", b"      ")


def product_sources(package: Package) -> dict[str, str]:
    """The modules of an engine, without its tests and benchmarks."""
    return {name: file for name, file in package.sources.items() if not _LEFT_OUT.search(file)}


class EngineIndex:
    """`warm` has the text of each module that holds `word`, even inside a longer name."""

    def __init__(self, package: Package, word: str) -> None:
        self.package = package
        self.files = product_sources(package)
        self.relevant: dict[str, bytes] = {}
        self.with_int_enums: list[str] = []
        self._imported: dict[str, list[bytes]] = {}
        self._takes: dict[tuple[str, str], bool] = {}
        self._read: dict[str, bytes] = {}
        self._tried: dict[str, set[str]] = {}
        self._users: dict[tuple[str, str, bool], list[str]] = {}
        needle = word.encode()
        for module, file in self.files.items():
            data = package.read(file)
            if needle in data:
                self.relevant[module] = data
            self._imported[module] = imported = _IMPORTED.findall(data)
            names = b" ".join(imported)
            if (b"Enum" in names or b"enum" in names) and (
                b"IntEnum" in data or module in self.relevant
            ):
                self.with_int_enums.append(module)

    def read(self, module: str) -> bytes:
        if module not in self._read:
            self._read[module] = self.relevant.get(module) or self.package.read(self.files[module])
        return self._read[module]

    def tried(self, module: str) -> set[str]:
        """By its text, the names that a module calls inside a `try`, and the modules it loads."""
        if module not in self._tried:
            data, names = self.read(module), set()
            for start in (match for pattern in _TRY for match in pattern.finditer(data)):
                indent = data[data.rfind(b"\n", 0, start.start()) + 1 : start.start()]
                depth = len(indent) - len(indent.lstrip())
                block = _block(depth).match(data, start.end())
                text = block[0].decode(errors="replace") if block else ""
                names.update(_CALLED.findall(text))
                if "import " in text:
                    names.update(_loaded(text, package_of(self.files[module])))
            self._tried[module] = names
        return self._tried[module]

    @cached_property
    def tried_in_relevant(self) -> set[str]:
        return set().union(*map(self.tried, self.relevant))

    @cached_property
    def _by_word(self) -> dict[bytes, list[str]]:
        """For each word that follows an `import`, the modules that have it there."""
        modules = defaultdict(list)
        for module, imported in self._imported.items():
            for word in set(b" ".join(imported).translate(_SEPARATORS).split()):
                modules[word].append(module)
        return modules

    def importing(self, word: str) -> list[str]:
        return self._by_word.get(word.encode(), [])

    def is_tried(self, module: str) -> bool:
        """Whether a module that is warm, or is beside this one, may import it inside a `try`."""
        parent, _, last = module.rpartition(".")
        beside = (other for other in self._members[parent] if last.encode() in self.read(other))
        return module in self.tried_in_relevant or any(module in self.tried(m) for m in beside)

    @cached_property
    def _members(self) -> dict[str, list[str]]:
        members = defaultdict(list)
        for module, file in self.files.items():
            members[package_of(file)].append(module)
        return members

    def loading(self, module: str) -> Iterator[str]:
        """Modules that may import this one, or name it in a string: never too few."""
        parent, _, last = module.rpartition(".")
        by_name, whole = set(self.importing(last)), module.encode()
        relative = re.compile(rb"from \.[\w.]*(?<!\w)%s import" % last.encode())
        for other, file in self.files.items():
            data = self.package.texts[file]
            if other != module and last.encode() in data:
                names_parent = f"{parent} import".encode() in data or b"from ." in data
                if whole in data or (other in by_name and names_parent) or relative.search(data):
                    yield other

    def naming(self, module: str, cls: str, member: str, *, as_base: bool) -> list[str]:
        """Other modules that import a class, or derive from it, and may use a member of it."""
        word, base = f".{member}".encode(), rb"class \w+\([^)]*\b%s\b" % cls.encode()
        if (key := (module, cls, as_base)) not in self._users:
            others = {*self.importing(cls), *self.importers(module, cls, relevant_only=False)}
            found = sorted(others - {module})
            self._users[key] = [m for m in found if not as_base or re.search(base, self.read(m))]
        return [other for other in self._users[key] if word in self.read(other)]

    def importers(self, module: str, name: str, *, relevant_only: bool) -> Iterator[str]:
        """Modules that may use `name` of `module`: a few too many, never too few."""
        last = module.rpartition(".")[2]
        by_name = {*self.importing(name), *self.importing("*")}
        by_module = set(self.importing(last))
        for other in sorted((by_name | by_module) - {module}):
            if relevant_only and other not in self.relevant:
                continue
            if (other in by_name and self._takes_from(other, module)) or (
                other in by_module and f".{name}".encode() in self.read(other)
            ):
                yield other

    def _takes_from(self, other: str, module: str) -> bool:
        if (other, module) not in self._takes:
            inside = f"{package_of(self.files[other])}.".startswith(f"{module}.")
            statement = f"{module.rpartition('.')[2]} import".encode()
            self._takes[other, module] = inside or statement in self.read(other)
        return self._takes[other, module]


def _loaded(code: str, package: str) -> Iterator[str]:
    for dots, source, names in _IMPORT.findall(code):
        above = package.rsplit(".", len(dots) - 1)[0] if dots else ""
        yield (module := f"{above}.{source}".strip("."))
        yield from (f"{module}.{name}".lstrip(".") for name in re.findall(r"[\w.]+", names))


@cache
def _block(indent: int) -> re.Pattern[bytes]:
    """The rest of a line, and the lines after it that are indented further or blank."""
    return re.compile(rb".*(?:\n(?:[ \t]{%d}.*|[ \t\r]*(?=\n)))*" % (indent + 1))
