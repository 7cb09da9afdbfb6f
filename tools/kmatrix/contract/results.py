"""Check what the engine does with a call's result against what the function returns.

The result is followed through variables, so it may be used many lines after the call. Each finding
is at the call.
"""

from collections.abc import Iterator

from kmatrix.contract.doubts import depends_on_version
from kmatrix.contract.judge import Judge
from kmatrix.contract.library.returns import Returns
from kmatrix.contract.model import Finding, Place, Unresolved
from kmatrix.contract.uses import Use, call_finding, symbol

_BUILT_IN: dict[str, type] = {"None": type(None), "tuple": tuple, "list": list, "dict": dict}


def misused_results(uses: list[Use], judge: Judge) -> Iterator[Finding | Unresolved]:
    """Yield each use of a result that nothing which the function returns allows."""
    badly_unpacked = set()
    for use in sorted(_result_uses(uses, judge), key=lambda use: use.operation[0] != "="):
        found = _returns(use, judge)
        call = use.file, use.line, use.path
        if found is None or _allows(found[0], use.operation):
            continue
        if use.operation[0] == "=":
            badly_unpacked.add(call)
        elif use.operation.startswith("[-") and call in badly_unpacked:
            continue  # as in `*_, last = f()`, which is one fault
        returns, place = found
        message = f"returns {_described(returns)}, where {_done(use.operation)}"
        if returns.is_spelled_out:
            kind = "bad-unpack" if use.operation[0] == "=" else "bad-result"
            guarded = judge.is_guarded(use, _fault(returns, use.operation))
            yield _finding(kind, use, guarded, message, place)
        else:
            reason = f"going by its annotation alone, it {message}"
            yield Unresolved(use.file, use.line, symbol(use.path), reason)


def changed_results(uses: list[Use], before: Judge, after: Judge) -> Iterator[Finding]:
    """Yield each use of a result that suited the earlier library, and whose type has changed."""
    for use in _result_uses(uses, after):
        earlier, found = _returns(use, before), _returns(use, after)
        if earlier is None or found is None or not before.holds(use.when):
            continue
        (old, _), (new, place) = earlier, found
        if not _suits(old, use.operation) or (
            new.is_spelled_out and not _allows(new, use.operation)
        ):
            continue  # the engine has adapted already, or `misused_results` reports it
        # If the same statements have a new annotation, the old one may just have been wrong.
        has_changed = old.statements != new.statements or not new.statements
        is_different = _shapes(old).isdisjoint(_shapes(new)) and use.operation == "passed"
        is_different = is_different or _is_upset_by_length(old, new, use.operation)
        change = _moved_element(old, new, use.operation)
        if has_changed and (is_different or not _suits(new, use.operation)):
            change = f"returned {_described(old)} and now returns {_described(new)}"
        if change:
            guarded = not (after.holds(use.when) and after.holds(use.given))
            message = f"{change}, where {_done(use.operation)}"
            yield _finding("changed-result", use, guarded, message, place)


def _is_upset_by_length(old: Returns, new: Returns, operation: str) -> bool:
    """Return whether a result has another length, and a use counts from its end or takes it all."""
    before, after = (
        {kind.partition(" ")[2] for kind in each.kinds if kind != "None"} for each in (old, new)
    )
    if not (before and after) or "" in before | after or before & after:
        return False
    if not operation.startswith("[-"):
        return operation == "spread"
    # What was added may stand in front, which the same variable at the end would show.
    index = int(operation.strip("[]"))
    picked = {each.names[index] if len(each.names) >= -index else "" for each in (old, new)}
    return len(picked) > 1 or picked == {""}


def _moved_element(old: Returns, new: Returns, operation: str) -> str:
    """Say how the element that an index picked has moved to another place, or return ""."""
    if operation[0] != "[":
        return ""
    index = int(operation.strip("[]"))
    if not all(-len(each.names) <= index < len(each.names) for each in (old, new)):
        return ""
    picked = old.names[index]
    if not picked or picked not in new.names or new.names[index] == picked:
        return ""
    return f"returned `{picked}` at {operation} and now returns it at [{new.names.index(picked)}]"


def _result_uses(uses: list[Use], judge: Judge) -> list[Use]:
    """Return the uses of results, except where the engine tests what it got, or the version."""
    results = judge.applicable([use for use in uses if use.kind == "result"])
    tested = {(use.file, use.line, use.path) for use in results if use.operation == "tested"}
    return [
        use
        for use in results
        if (use.file, use.line, use.path) not in tested
        and not depends_on_version(use.when, judge.truth)
    ]


def _returns(use: Use, judge: Judge) -> tuple[Returns, Place] | None:
    """Return what any definition of a function returns, and its place, or None if unknown."""
    found = judge.signatures(use.path)
    each = [signature.returns for signature, _ in found or []]
    if not found or not all(returns.kinds for returns in each):
        return None
    merged = Returns(
        kinds=tuple(sorted({kind for returns in each for kind in returns.kinds})),
        is_spelled_out=all(returns.is_spelled_out for returns in each),
        statements="".join(returns.statements for returns in each),
        names=each[0].names if len(each) == 1 else (),
    )
    return merged, found[0][1]


def _allows(returns: Returns, operation: str) -> bool:
    """Return whether an operation may succeed on something that a function returns."""
    return any(_kind_allows(kind, operation) for kind in returns.kinds)


def _suits(returns: Returns, operation: str) -> bool:
    """Return whether an operation is what one would do with something that a function returns.

    A tensor can be unpacked too, but code that unpacks a result expects a sequence.
    """
    is_for_sequences = operation[0] in "=[" or operation == "spread"
    kinds = (kind for kind in returns.kinds if not is_for_sequences or _type_of(kind))
    return any(_kind_allows(kind, operation) for kind in kinds)


def _kind_allows(kind: str, operation: str) -> bool:
    built_in, length = _type_of(kind), kind.partition(" ")[2]
    if built_in is None or operation == "passed":
        return True
    if operation == "arithmetic":
        return False
    if operation[0] == ".":
        return hasattr(built_in, operation[1:])
    if not length or operation == "spread":
        return kind != "None"
    number = int(operation.strip("=[]"))
    if operation[0] == "[":
        return -int(length) <= number < int(length)
    return int(length) == number if number > 0 else int(length) >= -number


def _type_of(kind: str) -> type | None:
    return _BUILT_IN.get(kind.partition(" ")[0])


def _shapes(returns: Returns) -> set[str]:
    """Return the kinds as code that is handed a result would tell them apart."""
    shapes = {kind.replace("list", "tuple") for kind in returns.kinds}
    return {shape.partition(" ")[0] if _type_of(shape) else "single" for shape in shapes}


def _fault(returns: Returns, operation: str) -> str:
    """Return the kind of exception that an operation raises on a result that does not allow it."""
    if operation[0] == ".":
        return "attribute"
    return "call" if returns.kinds == ("None",) or operation == "arithmetic" else "value"


def _described(returns: Returns) -> str:
    """Return a phrase such as "2 or 3 values" or "a list"."""
    kinds = [kind for kind in returns.kinds if kind != "None"]
    lengths = [kind.removeprefix("tuple ") for kind in kinds if kind.startswith("tuple ")]
    phrases = [f"{' or '.join(lengths)} values"] if lengths else []
    for kind in kinds:
        if not kind.startswith("tuple "):
            phrases.append(f"{'an' if kind == 'int' else 'a'} {kind.replace(' ', ' of ')}")
    return " or ".join(phrases) or "nothing"


def _done(operation: str) -> str:
    """Say what the engine does with a result."""
    if operation[0] == "=":
        return f"{operation[1:].replace('-', 'at least ')} are unpacked"
    if operation == "passed":
        return "the result is passed on as it is"
    if operation == "spread":
        return "the result is spread over a call's arguments"
    if operation == "arithmetic":
        return "the result is used as a number"
    return f"`{operation}` of the result is used"


def _finding(kind: str, use: Use, guarded: bool, message: str, place: Place) -> Finding:
    details = () if kind == "bad-unpack" else (use.operation,)
    return call_finding(kind, use, message, place, details, guarded=guarded)
