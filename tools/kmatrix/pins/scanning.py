"""From a tree to its pins: read each build file, then keep the uses that are about a library."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kmatrix.errors import InputError
from kmatrix.matrix.source import Source, without_credentials
from kmatrix.pins import cmake, declared, dockerfile
from kmatrix.pins.known import KnownLibrary, gpus, mention, repository_of, squeezed
from kmatrix.pins.model import EnginePin, ScanResult
from kmatrix.pins.shell import Shell
from kmatrix.pins.text import LocatedText, Span, Variables
from kmatrix.pins.uses import PinUse
from kmatrix.project.named_sources import open_named
from kmatrix.sources import Fetcher, Tree, folder
from kmatrix.store import Store

_LARGEST_FILE = 2_000_000
_KINDS = {
    "other": r".*\.(md|rst|patch|diff|orig|rej|bak|dockerignore|ya?ml)",
    "shell": r".*\.(sh|bash|env|sbatch|slurm)",
    "cmake": r".*(CMakeLists\.txt|\.cmake)",
    "json": r".*\.json",
    "bake": r".*\.hcl",
    "project": r"(.*/)?(setup\.py|[^/]*pyproject[^/]*\.toml)",
    "metadata": r"(.*/)?(METADATA|PKG-INFO)",
    "requirements": r".*(requirements|constraints|requires).*\.(txt|in|lock)",
    "dockerfile": r"(.*[/.])?(Docker|Container)file([._-][^/]*)?(?<!\.py)",
    "shebang": r"(.*/)?[^./]+",
}
_KIND = re.compile("|".join(f"(?P<{k}>{names})" for k, names in _KINDS.items()), re.IGNORECASE)
_REF = "REF|BRANCH|COMMIT|TAG|SHA|REV|REVISION"
_URL = "REPO|REPOSITORY|URL"


def open_engine(text: str, store: Store, *, matrix: Path | None, packages_only: bool) -> Tree:
    """Of a release, the sdist if there is one: a wheel has no build files."""
    with suppress(InputError):
        if (source := Source.parse(text)).kind == "pypi":
            return Fetcher(store, packages_only).open(replace(source, format="sdist"))
    if text and Path(text).is_dir():
        return Tree(Path(text), "", text, stored=False)
    return open_named(text, store, matrix=matrix, packages_only=packages_only)


def _build_files(root: Path, wanted: re.Pattern[str]) -> Iterator[tuple[str, str, LocatedText]]:
    for name in folder.files(root):
        kind = str(match.lastgroup) if (match := _KIND.fullmatch(name)) else "other"
        path = root / name
        if kind == "other" or path.is_symlink() or path.stat().st_size > _LARGEST_FILE:
            continue
        if re.search(r"(^|/)(site-packages|node_modules)/", name):
            continue
        content = path.read_bytes().decode("latin-1")
        if kind == "shebang" and not re.match(r"#!.*\b(ba)?sh\b", content):
            continue
        if "\0" not in content and wanted.search(content.lower()):
            text = LocatedText.of(content, name).blanked(r"^\xef\xbb\xbf")
            yield name, "shell" if kind == "shebang" else kind, text


@dataclass
class _Reading:
    libraries: Sequence[KnownLibrary]
    files: dict[str, tuple[str, LocatedText]]
    uses: list[PinUse] = field(default_factory=list)
    variables: dict[str, Variables] = field(default_factory=dict)  # by file

    def script(self, path: str) -> LocatedText | None:
        """A script is often copied elsewhere first, so its name is all that we can go by."""
        name = posixpath.basename(path)
        alike = [f for f, (kind, _) in self.files.items() if kind == "shell"]
        alike = [f for f in alike if posixpath.basename(f) == name and ("/" in path or "." in path)]
        nearest = max(
            alike, key=lambda f: len(posixpath.commonprefix([f[::-1], path[::-1]])), default=None
        )
        return self.files[nearest][1] if nearest else None

    def read(self) -> None:
        everywhere = Variables()
        for kind, text in self.files.values():
            if kind == "cmake":
                everywhere.values |= cmake.read(text, Variables())[1].values
        for name, (kind, text) in self.files.items():
            try:
                uses, self.variables[name] = self._one(kind, text, everywhere)
            except RecursionError:
                raise InputError(f"{name}: nested too deeply to be read") from None
            self.uses += uses

    def _one(
        self, kind: str, text: LocatedText, everywhere: Variables
    ) -> tuple[list[PinUse], Variables]:
        match kind:
            case "dockerfile":
                return dockerfile.read(text, self.script)
            case "shell":
                shell = Shell(self.script)
                shell.run_file(text)
                return shell.uses(), shell.variables
            case "cmake":
                return cmake.read(text, everywhere)
            case "json":
                names = {name for library in self.libraries for name in library.names}
                return declared.json(text, lambda key: squeezed(key) in names)
            case "bake":
                return [], declared.bake(text)
        reader = {"project": declared.project, "metadata": declared.metadata}
        return list(reader.get(kind, declared.requirements)(text)), Variables()

    def about(self, library: KnownLibrary) -> list[PinUse]:
        uses = [use for use in self.uses if _is_about(use, library) and use.ref.is_known]
        pinning = {span.file for use in uses if (span := use.ref.span)}
        for file, variables in self.variables.items():
            if file not in pinning:
                uses += self._handed_on(file, variables, library, uses)
        return uses

    def _handed_on(
        self, file: str, variables: Variables, library: KnownLibrary, uses: Sequence[PinUse]
    ) -> list[PinUse]:
        """A variable that this file does not use: it is for a file that does, or for a tool."""
        takers = {
            name: use for use in uses for name in use.ref.names if library.is_named_in(name, r"\w+")
        }
        urls = [
            value
            for name, values in variables.values.items()
            for value in values
            if library.is_named_in(name, _URL) and value.is_known and "/" in value.value
        ]
        found = []
        for name, values in variables.values.items():
            if name in takers:
                taker = takers[name]
            elif name.isupper() and library.is_named_in(name, _REF) and (urls or uses):
                if not urls and self.files[file][0] not in ("json", "bake"):
                    continue
                taker = PinUse("git", LocatedText.of(library.name), values[0], None)
            else:
                continue
            what = urls[0] if urls and taker.kind == "git" else taker.what
            found += [
                replace(taker, what=what, ref=value, site=value.span)
                for value in values
                if value.span
                and value.span.file == file
                and re.fullmatch(r"[\w./+-]+", value.value)
            ]
        return found

    def built_for(self, file: str, library: KnownLibrary) -> frozenset[str]:
        """The archs in a variable such as AITER_ROCM_ARCH or GPU_ARCHS."""
        defined = self.variables[file].values
        names = [name for name in defined if library.is_named_in(name, r"(\w+_)?ARCHS?")]
        names = names or [name for name in defined if name == "GPU_ARCHS"]
        return gpus(" ".join(value.value for name in names for value in defined[name]))

    def pin(self, library: KnownLibrary, span: Span, uses: Sequence[PinUse]) -> EnginePin:
        use = max(uses, key=lambda each: "/" in each.what.value)
        what, content = without_credentials(use.what.value), self.files[span.file][1].value
        if use.kind == "pypi":
            url, repository = "", library.distributions[squeezed(what)]
            ref = f"{what.replace('_', '-')}=={use.ref.value}"
        else:
            url, repository, ref = what, repository_of(what), use.ref.value
            repository = repository if "/" in repository else library.repository
        scopes = [each.ref.gpus or each.gpus for each in uses]
        named = (frozenset[str]().union(*scopes) if all(scopes) else None) or gpus(span.file)
        strict = [each.needs_name for each in uses if not each.optional]
        needs = next(filter(None, strict), "") or min(each.needs_name for each in uses)
        return EnginePin(
            library.name,
            repository,
            ref,
            span.file.encode(errors="surrogateescape").decode(errors="replace"),
            content.count("\n", 0, span.start) + 1,
            use.kind,
            url if ":" in url and use.what.is_known else "",
            named or self.built_for(span.file, library),
            bool(named),
            span,
            use.ref.around(span) if ref else ("", ""),
            frozenset(each.site for each in uses if each.site),
            all(each.ref.arms for each in uses),
            needs,
            any(each.needs_full_sha and not each.optional for each in uses),
            max(each.tied for each in uses),
        )


def _is_about(use: PinUse, library: KnownLibrary) -> bool:
    if use.kind == "pypi":
        return squeezed(use.what.value) in library.distributions
    name = squeezed(repository_of(use.what.value).rpartition("/")[2])
    return name in library.names or (
        use.what.is_known
        and any(each in name for each in library.names)
        and any(library.is_named_in(variable, _URL) for variable in use.what.names)
    )


def scan(root: Path, libraries: Sequence[KnownLibrary]) -> ScanResult:
    files = {name: (kind, text) for name, kind, text in _build_files(root, mention(libraries))}
    reading = _Reading(libraries, files)
    reading.read()
    pins = []
    for library in libraries:
        by_span: dict[Span, list[PinUse]] = defaultdict(list)
        for use in reading.about(library):
            if span := use.ref.span or (use.site if not use.ref.value else None):
                by_span[span].append(use)
        pins += [reading.pin(library, span, uses) for span, uses in by_span.items()]
    return ScanResult(tuple(sorted(pins, key=lambda pin: (pin.library, pin.file, pin.span.start))))
