"""What changed against an earlier engine or library, and calls that bind all the same."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

from kmatrix.contract.judge import Judge
from kmatrix.contract.library.signature import Signature
from kmatrix.contract.model import Finding, Place
from kmatrix.contract.uses import Shape, Use, exists, symbol

_STRANDED = ("stranded",)


def is_silent(finding: Finding) -> bool:
    """Whether a check of the later library alone may pass it."""
    return finding.kind in ("shifted-argument", "changed-default") or finding.details == _STRANDED


def only_new(
    findings: list[Finding], baseline: list[Finding], *, same_engine: bool
) -> list[Finding]:
    """Each old finding cancels one that is no worse: on its line, in its file, or anywhere."""
    for precision in (2,) if same_engine else (2, 1, 0):
        old, kept = defaultdict(list), []
        for finding in baseline:
            old[_identity(finding, precision)].append(finding)
        for finding in sorted(findings, key=lambda finding: finding.guarded):
            alike = old[_identity(finding, precision)]
            if match := next((other for other in alike if _covers(other, finding)), None):
                alike.remove(match)
            else:
                kept.append(finding)
        findings, baseline = kept, [finding for rest in old.values() for finding in rest]
    return findings


def _identity(finding: Finding, precision: int) -> tuple[object, ...]:
    place = () if finding.kind == "broken-library" else (finding.file, finding.line)
    return finding.kind, finding.symbol, *place[:precision]


def _covers(old: Finding, new: Finding) -> bool:
    return set(new.details) <= set(old.details) and (new.guarded or not old.guarded)


def silent_changes(uses: list[Use], before: Judge, after: Judge) -> Iterator[Finding]:
    """What only the two libraries together show: mostly, calls that bind and mean another thing."""
    yield from _losses(uses, before, after)
    for use in after.applicable(uses):
        if use.shape is None:
            continue
        old, new = _binding(use, before), _binding(use, after)
        if old is None or new is None:
            continue
        guarded = _is_unreached(use, after)
        name, shape = symbol(use.path), _as_passed(use.shape, after)
        for kind, changes in (
            ("shifted-argument", dict(_shifts(shape, old[0], new[0]))),
            ("changed-default", dict(_defaults(shape, old[0], new[0]))),
        ):
            if changes:
                message = f"`{name}`: {'; '.join(changes.values())}"
                yield Finding(
                    kind, name, use.file, use.line, guarded, message, new[1], details=(*changes,)
                )


def _losses(uses: list[Use], before: Judge, after: Judge) -> Iterator[Finding]:
    """Functions that went, where the engine's guard only puts the failure off until their call."""
    calls = [use for use in uses if use.shape and use.shape.sole]
    served = {(u.file, u.line) for u in calls if _is_there(u, after)}
    stranded = {
        symbol(use.path): use
        for use in calls
        if (use.file, use.line) not in served
        and _is_there(use, before)
        and after.holds(use.when)
        and not after.holds(use.rescued.get("call", False))
    }
    for name, call in stranded.items():
        lookups = [use for use in uses if symbol(use.path) == name and not use.shape]
        found = after.judge(lookups).findings
        if found and all(finding.guarded for finding in found):
            first = min(found, key=lambda finding: finding.file != call.file)
            message = f"{first.message}, and {call.file}:{call.line} has nothing else to call"
            yield first._replace(guarded=False, message=message, details=_STRANDED)


def _is_there(use: Use, judge: Judge) -> bool:
    return judge.holds(use.given) and judge.holds(exists(use.path))


def misplaced(uses: list[Use], judge: Judge) -> Iterator[Finding]:
    """With one library, only their names show that arguments have shifted."""
    for use in judge.applicable(uses):
        if use.shared or not (use.shape and (binding := _binding(use, judge))):
            continue
        if wrong := dict(_misnamed(_as_passed(use.shape, judge), binding[0])):
            name, guarded = symbol(use.path), _is_unreached(use, judge)
            message = f"`{name}`: {'; '.join(wrong.values())}"
            place = use.file, use.line
            yield Finding(
                "shifted-argument", name, *place, guarded, message, binding[1], details=(*wrong,)
            )


def _misnamed(shape: Shape, signature: Signature) -> Iterator[tuple[str, str]]:
    """Arguments that are named after a later parameter, where the call has room to move up."""
    arguments = [argument.lstrip("_") for argument in shape.positional]
    names = [parameter.name for parameter in signature.positional]
    rest = signature.positional[len(arguments) :]
    room = len(list(takewhile(signature.unfilled(shape).__contains__, rest)))
    for at, argument in enumerate(arguments):
        if argument in names[at + 1 : at + 1 + room] and arguments.count(argument) == 1:
            place = f"lands on `{names[at]}`, before the parameter of its own name"
            yield argument, f"argument {at + 1}, `{argument}`, {place}"


def _is_unreached(use: Use, judge: Judge) -> bool:
    """A `try` is no guard for these, as nothing need be raised."""
    return not (judge.holds(use.when) and judge.holds(use.given))


def _as_passed(shape: Shape, judge: Judge) -> Shape:
    return shape._replace(keywords=tuple(k for k in shape.keywords if judge.holds(k[1])))


def _binding(use: Use, judge: Judge) -> tuple[Signature, Place] | None:
    assert use.shape
    shape = _as_passed(use.shape, judge)
    return next(
        (found for found in judge.signatures(use.path) or [] if not found[0].mismatch(shape)), None
    )


def _shifts(shape: Shape, old: Signature, new: Signature) -> Iterator[tuple[str, str]]:
    """A parameter that only changed its name has not moved, and neither has its argument."""
    old_names, new_names = ({p.name for p in s.parameters} for s in (old, new))
    slots = zip(shape.positional, old.positional, new.positional, strict=False)
    for number, (argument, was, now) in enumerate(slots, 1):
        has_moved = was.name in new_names or now.name in old_names
        if was.name != now.name and has_moved and argument.lstrip("_") != now.name:
            yield was.name, f"argument {number} was `{was.name}` and is now `{now.name}`"


def _defaults(shape: Shape, old: Signature, new: Signature) -> Iterator[tuple[str, str]]:
    was = {parameter.name: parameter.default for parameter in old.unfilled(shape)}
    for name, _, default in new.unfilled(shape):
        if was.get(name) and default and not _are_equal(str(was[name]), default):
            yield name, f"the default of `{name}` was {was[name]} and is now {default}"


def _are_equal(a: str, b: str) -> bool:
    try:
        return float(a) == float(b) or a == b
    except ValueError:
        return a == b
