"""Known findings that someone has accepted, each with a reason."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from kmatrix.contract.model import KINDS, Acceptance, Finding
from kmatrix.errors import InputError

_HINT = "each entry needs `symbol` and `reason`, and may have `kind` and `file`"


def acceptances(entries: Iterable[object], source: str = "accept") -> list[Acceptance]:
    """Validate plain values: mappings with the fields of `Acceptance`."""
    return [_validated(entry, f"{source}, entry {n}") for n, entry in enumerate(entries, 1)]


def read_acceptances(path: Path) -> list[Acceptance]:
    """Read a YAML list of entries."""
    import yaml

    try:
        text = path.read_bytes()  # PyYAML knows UTF-16 by its mark
        root, entries = yaml.compose(text, yaml.SafeLoader), yaml.load(text, yaml.BaseLoader)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except RecursionError:
        raise InputError(f"{path}: nested too deeply to be read", hint=_HINT) from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        raise InputError(f"{place}: not valid YAML: {getattr(error, 'problem', error)}") from error
    if root is None:
        return []
    if not isinstance(entries, list):
        raise InputError(f"{path}:{root.start_mark.line + 1}: expected a list", hint=_HINT)
    lines = (node.start_mark.line + 1 for node in root.value)
    return [_validated(entry, f"{path}:{line}") for entry, line in zip(entries, lines, strict=True)]


def _validated(entry: object, place: str) -> Acceptance:
    fields = entry._asdict() if isinstance(entry, Acceptance) else entry
    if not isinstance(fields, Mapping):
        raise InputError(f"{place}: expected a mapping", hint=_HINT)
    for key in (*fields, "symbol", "reason"):
        if key not in Acceptance._fields:
            raise InputError(f"{place}: unknown key {key!r}", hint=_HINT)
        if not isinstance(value := fields.get(key), str) or not value.strip():
            raise InputError(f"{place}: `{key}` must be given, as text", hint=_HINT)
    if fields.get("kind", "*") not in (*KINDS, "*"):
        raise InputError(
            f"{place}: unknown kind {fields['kind']!r}", hint=f"one of {', '.join(KINDS)}"
        )
    return Acceptance(**fields)


def matches(entry: Acceptance, finding: Finding) -> bool:
    return (
        entry.kind in ("*", finding.kind)
        and fnmatchcase(finding.symbol, entry.symbol)
        and fnmatchcase(finding.file, entry.file)
    )


def marked(finding: Finding, entries: Sequence[Acceptance]) -> Finding:
    reason = next((entry.reason for entry in entries if matches(entry, finding)), "")
    return finding._replace(accepted=reason)
