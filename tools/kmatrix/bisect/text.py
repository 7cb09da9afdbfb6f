"""What a search found, in lines for people."""

from collections.abc import Iterator

from kmatrix.bisect.ranges import Commits, short
from kmatrix.bisect.run import BisectResult

_SHOWN = 20


def lines(found: BisectResult) -> Iterator[str]:
    versions, count = found.versions, len(found.candidates)
    unit = "commit" if isinstance(versions, Commits) else "release"
    titles = versions.titles(found.candidates)
    if found.first_bad:
        yield f"first bad {unit}: {titles[0]}"
    elif found.before_the_fork:
        yield (
            f"{short(versions.points[0])} is not on the first-parent line of "
            f"{short(versions.points[-1])}, and the failure may be older than the point where they "
            f"part, {short(found.candidates[0])}: search again from an older commit"
        )
    else:
        yield f"the first bad {unit} is one of these {count}; only the last could be tested:"
        yield from _some([f"  {title}" for title in titles])
    yield from _some([f"  {line}" for each in found.failures for line in each.splitlines()])
    if found.first_bad and isinstance(versions, Commits):
        parents = versions.history.commits([found.first_bad])[0].parents
        if len(parents) > 1:
            inner = f"--good {short(parents[0])} --bad {short(parents[1])}"
            yield f"it is a merge; `kmatrix bisect` with {inner} searches its branch"
    if found.others:
        yield f"{short(versions.points[-1])} also has, from a later {unit}:"
        yield from _some([f"  {each.splitlines()[0]}" for each in found.others])


def _some(rows: list[str]) -> list[str]:
    if len(rows) <= _SHOWN:
        return rows
    return [*rows[: _SHOWN - 2], f"  (and {len(rows) - _SHOWN + 1} more)", rows[-1]]
