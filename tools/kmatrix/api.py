"""The contract check, from sources as a user names them."""

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path

from kmatrix.contract import Folder, Result, compare, read_acceptances
from kmatrix.store import Store

Text = str | PathLike[str]


def check(
    engine: Text,
    library: Text,
    *,
    since: Text | None = None,
    engine_since: Text | None = None,
    platform: str | None = None,
    accept: Text | Iterable[Mapping[str, str]] = (),
    engine_package: str | None = None,
    library_package: str | None = None,
    matrix: Text | None = None,
    packages_only: bool = False,
) -> Result:
    """Tell whether an engine works with a library, by reading both and running neither.

    Each source is `dist==version`, `git+URL@REF`, a folder, an archive, or a name in `matrix`.
    With `since` (an earlier library) or `engine_since`, only what is new is kept. `platform`,
    "cuda" or "rocm", adds imports of another platform's packages. `accept` is a YAML file, or
    mappings with `symbol` and `reason`, and perhaps `kind` and `file`. The `*_package` import
    names are needed only for a folder that holds several packages.

    The result has `ok`, `failures`, `findings`, `unresolved`, `uses` and `to_json()`. Bad input
    and an unreachable source raise `kmatrix.errors.KmatrixError`.
    """
    store = Store.default()
    accepted = read_acceptances(Path(accept)) if isinstance(accept, str | PathLike) else accept

    def opened(source: Text) -> Folder:
        if fspath(source) and Path(source).is_dir():
            return Folder(Path(source))  # only its Python files need hashing
        from kmatrix.project.named_sources import open_named

        file = Path(matrix) if matrix else None
        tree = open_named(fspath(source), store, matrix=file, packages_only=packages_only)
        return Folder(tree.path, tree.key)

    return compare(
        opened(engine),
        opened(library).path,
        engine_name=engine_package,
        library_name=library_package,
        since=None if since is None else opened(since).path,
        engine_since=None if engine_since is None else opened(engine_since),
        platform=platform,
        accept=accepted,
        store=store,
    )
