"""List the modules of the other packages that a library's wheel installs: the recipe's `owns`."""

from pathlib import Path

from probe import library


def modules(package: str) -> tuple[list[str], dict[str, Path]]:
    """Return the names to import, and by name the source files that are only to be compiled.

    A file is imported only if each folder from the package down to it has an `__init__.py`. The
    others may be scripts that do their work as they load, like the code generators in `aiter_meta`.
    """
    places = library.locations(package)
    to_import, to_compile = [package] if places else [], {}
    for name in library.submodules(package):
        parts = name.split(".")[1:]
        if any(_is_in_packages(place, parts) for place in places):
            to_import.append(name)
            continue
        stems = [place.joinpath(*parts) for place in places]
        files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]
        if source := next(filter(Path.is_file, files), None):
            to_compile[name] = source
    return to_import, to_compile


def compile_source(path: Path) -> None:
    """Raise if a file is not valid Python. None of it runs."""
    compile(path.read_bytes(), str(path), "exec", dont_inherit=True)


def _is_in_packages(root: Path, parts: list[str]) -> bool:
    return all(root.joinpath(*parts[:end], "__init__.py").is_file() for end in range(len(parts)))
