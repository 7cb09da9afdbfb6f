"""contract: engines against the library as it is installed, with what really loaded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kmatrix import contract
from kmatrix.errors import InputError, KmatrixError, MachineError
from kmatrix.host.log import Log
from kmatrix.matrix.library import PortableRecipe
from kmatrix.probe_client.protocol import Environment
from kmatrix.records import Case
from kmatrix.store import Store
from kmatrix.verify.probe_output import ProbeOutput
from kmatrix.verify.requests import EngineSource

ENGINES = ("vllm", "sglang")
# The one-file probe has no C++ parser. It knows the extensions by what loaded, and their strings.
_CPP = (".h", ".hpp", ".cpp", ".cc", ".cu", ".cuh") if find_spec("tree_sitter_cpp") else ()
_READ = (".py", ".pyi", *_CPP)
_VENDORED = ("/3rdparty/", "/include/cutlass/", "/include/cute/")
_NO_ENGINE = Case("engines", "skipped", "none is served, and none is installed")


@dataclass(frozen=True)
class _Subject:
    name: str
    folder: contract.Folder
    decides: bool
    module: str | None = None


def check(
    where: Environment,
    store: Store,
    recipe: PortableRecipe,
    engines: Sequence[EngineSource],
    identity: dict[str, Any],
    imports: dict[str, Any],
    log: Log,
) -> tuple[ProbeOutput, list[str]]:
    """Return the findings, and the library's symbols that the deciding engines use.

    `identity` and `imports` are those checks' data. An unreachable served engine is raised.
    """
    places, module = identity.get("places", {}), recipe.module
    inside = [name for name in ENGINES if name in places]
    if module not in places:
        return ProbeOutput([Case(module, "skipped", "it is not installed")]), []
    if not engines and not inside:
        return ProbeOutput([_NO_ENGINE]), []
    moved = [name for name in identity["moved"] if name in places and name not in inside]
    loaded = contract.Loaded(imports.get("names", {}), imports.get("enums", {}))
    cases: list[Case] = []
    used: set[str] = set()
    symbols: set[str] = set()
    with store.scratch() as site:
        paths = {
            p: name in inside
            for name in (*recipe.modules, *moved, *inside)
            for p in places.get(name, ())
        }
        where.copy_out(list(paths), site, lambda path, name: _is_read(name, paths[path]))
        place = "in the image" if where.probe_settings["disposable"] else "as installed"
        subjects = [_Subject(f"{n} {place}", contract.Folder(site / n), True, n) for n in inside]
        for subject in (*subjects, *_fetched(engines, cases)):
            for library in (module, *moved):
                log.write(f"reading {subject.name} against {library}")
                result = _compare(
                    store, subject, site, library, loaded if library == module else None
                )
                if isinstance(result, str):
                    decides = subject.decides and library == module
                    cases.append(Case(subject.name, "skipped", result, None, decides, "unreadable"))
                    continue
                cases += _cases(subject, result, main=library == module, log=log)
                if subject.decides and library == module:
                    used.update(result.modules)
                    symbols.update(
                        contract.used_symbols(subject.folder, subject.module, site, module, store)
                    )
    if not any(case.required for case in cases):
        cases.append(_NO_ENGINE)
    notes = [case.reason for case in cases if case.cause == "summary"]
    return ProbeOutput(cases, notes, {"modules": sorted(used)}), sorted(symbols)


def _is_read(name: str, is_engine: bool) -> bool:
    if is_engine:
        return name.endswith(".py")
    # The extension's strings say what it exports where no C++ ships.
    extension = name.endswith(".so") and name.count("/") <= 1
    return extension or (name.endswith(_READ) and not any(part in name for part in _VENDORED))


def _fetched(engines: Sequence[EngineSource], cases: list[Case]) -> Iterator[_Subject]:
    for engine in engines:
        try:
            tree = engine.fetch()
        except KmatrixError as error:
            if engine.served or type(error) is MachineError:  # a full disk is no finding
                raise
            cases.append(Case(engine.name, "skipped", error.message, required=False))
        else:
            yield _Subject(engine.name, contract.Folder(tree.path, tree.key), engine.served)


def _compare(
    store: Store, subject: _Subject, site: Path, library: str, loaded: contract.Loaded | None
) -> contract.Result | str:
    try:
        return contract.compare(
            subject.folder,
            site,
            library_name=library,
            engine_name=subject.module,
            loaded=loaded,
            store=store,
        )
    except InputError as error:
        return error.message.replace(str(site), "the image")


def _cases(subject: _Subject, result: contract.Result, *, main: bool, log: Log) -> Iterator[Case]:
    for each in result.failures:
        reason = f"{subject.name}, {each.file}:{each.line}: {each.message}"
        log.write(f"{each.kind}: {reason}")
        yield Case(each.symbol, "failed", reason, required=subject.decides, cause=each.kind)
    if result.uses or main:
        summary = (
            f"{subject.name} has {result.uses} uses of {result.library}: {len(result.failures)} "
            f"break, {len(result.unresolved)} could not be followed"
        )
        yield Case(subject.name, "passed", summary, required=subject.decides, cause="summary")
