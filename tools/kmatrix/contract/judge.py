"""Holds each use against a library: is the name there, and does the call bind?"""

from collections import defaultdict
from typing import NamedTuple

from kmatrix.contract.conditions import Cond, both, facts, may_hold
from kmatrix.contract.library.signature import STARS, Signature
from kmatrix.contract.library.successors import Successors
from kmatrix.contract.library.surface import Surface
from kmatrix.contract.library.things import (
    Class,
    Enum,
    Function,
    Missing,
    Module,
    Opaque,
    Thing,
    Unknown,
    place_of,
)
from kmatrix.contract.model import Finding, Place, Unresolved
from kmatrix.contract.uses import Shape, Use, shape_in, split, symbol

_FAULTS = {"import": "name", "spec": "module", "attribute": "attribute", "probe": "attribute"}


class Judgement(NamedTuple):
    findings: list[Finding]
    unresolved: list[Unresolved]


class Judge:
    def __init__(self, library: Surface, earlier: Surface | None = None) -> None:
        self.library = library
        self._successors = Successors(library, earlier)
        self._truths: dict[str, bool | None] = {}

    def holds(self, cond: Cond) -> bool:
        return may_hold(cond, self._truth)

    def is_guarded(self, use: Use, fault: str) -> bool:
        """Whether the engine, with this library, never gets here or survives the fault."""
        if use.kind == "probe" or not (self.holds(use.when) and self.holds(use.given)):
            return True

        def supposing_it_fails(fact: str) -> bool | None:
            return None if fact.partition("!")[0] == use.path else self._truth(fact)

        return may_hold(use.rescued.get(fault, False), supposing_it_fails)

    def signatures(self, path: str) -> list[tuple[Signature, Place]] | None:
        """The signatures that a call may meet; None if any of them is not known."""
        things, found = self.library.resolve(path), []
        for thing in [] if isinstance(things, Missing) else things:
            if isinstance(thing, Class) and thing.instance:
                thing = next(iter(thing.member("__call__", True)), Opaque())  # noqa: PLW2901
            if isinstance(thing, Function | Class) and (signature := thing.signature()) is not None:
                found.append((signature, thing.place))
            elif not isinstance(thing, Module) and not _is_none(thing):
                return None
        return found

    def judge(self, uses: list[Use]) -> Judgement:
        verdict = Judgement([], [])
        live = self.applicable(uses)
        outcomes = [(use, self._outcome(use)) for use in live]
        fitting = {
            (_family(use), "" if use.shared else use.file) for use, o in outcomes if o is None
        }
        failed_imports = defaultdict(list)
        for use, outcome in outcomes:
            if use.kind == "import" and isinstance(outcome, Finding):
                failed_imports[use.file].append(f"{symbol(use.path)}.")
        for use, outcome in outcomes:
            name = symbol(use.path)
            is_others = use.shared and {(_family(use), ""), (_family(use), use.file)} & fitting
            if isinstance(outcome, Finding) and is_others:
                reason = (
                    "the name also stands for another package's, which this use seems meant for"
                )
                verdict.unresolved.append(Unresolved(use.file, use.line, name, reason))
            elif isinstance(outcome, Finding):
                follows_import = (n.startswith(f"{name}.") for n in failed_imports[use.file])
                if (
                    use.kind != "attribute"
                    or not self._is_submodule(use)
                    or not any(follows_import)
                ):
                    verdict.findings.append(outcome)
            elif outcome:
                verdict.unresolved.append(Unresolved(use.file, use.line, name, outcome))
        return verdict

    def applicable(self, uses: list[Use]) -> list[Use]:
        """Without uses of an alternative that this library makes the engine pass over."""
        chosen = {_site(use) for use in uses if self.holds(use.given) and self._has_owner(use)}
        return [
            u
            for u in uses
            if u.kind in ("probe", "spec") or self.holds(u.given) or _site(u) not in chosen
        ]

    def _has_owner(self, use: Use) -> bool:
        missing = self.library.resolve(use.path)
        if not isinstance(missing, Missing) or use.kind in ("import", "spec"):
            return True
        return use.kind != "call" and missing.step == len(split(use.path)[1]) - 1

    def _is_submodule(self, use: Use) -> bool:
        """Whether it is `b` in `a.b`, where only `import a.b` can have put it."""
        return ":" in use.path and "." not in split(use.path)[0]

    def _outcome(self, use: Use) -> Finding | str | None:
        """A finding; or why the use cannot be judged ("" if that is said elsewhere); or None."""
        things = self.library.resolve(use.path)
        if isinstance(things, Missing):
            return self._missing(use, things) if self._has_owner(use) else ""
        if all(isinstance(thing, Unknown) for thing in things):
            return "" if use.shape else next(t.reason for t in things if isinstance(t, Unknown))
        return self._call(use, use.shape, things) if use.shape else None

    def _missing(self, use: Use, missing: Missing) -> Finding:
        owner, module = symbol(missing.owner), split(use.path)[0]
        if missing.step < 0:
            kind, name, fault = "missing-module", module, "module"
            message = f"there is no module `{owner}.{missing.name}`"
        else:
            kind, name, fault = "missing-name", symbol(use.path), _FAULTS[use.kind]
            message = f"`{owner}` has no `{missing.name}`"
        # `find_spec` answers for an absent module, but raises if its parent is absent too.
        answers = use.kind == "spec" and f"{owner}.{missing.name}" == module
        guarded = answers or self.is_guarded(use, fault)
        became = self._successors.of(use.path, missing)
        place = place_of(missing.things)
        return Finding(kind, name, use.file, use.line, guarded, message, place, became)

    def _call(self, use: Use, shape: Shape, things: list[Thing]) -> Finding | str | None:
        name, found = symbol(use.path), self.signatures(use.path)
        if found is None:
            is_enum = any(isinstance(thing, Enum) for thing in things)
            return None if is_enum else "its signature cannot be read"
        if not found:
            what = "None" if _is_none(things[0]) else "a module"
            tested = f"+{use.path}" in facts(both(use.when, use.given))
            guarded = self.is_guarded(use, "call") or (tested and what == "None")
            message = f"`{name}` is {what}, which cannot be called"
            return Finding(
                "missing-name", name, use.file, use.line, guarded, message, place_of(things)
            )
        passed = tuple(keyword for keyword in shape.keywords if self.holds(keyword[1]))
        mismatches = [(s.mismatch(shape._replace(keywords=passed)), place) for s, place in found]
        if not all(mismatch for mismatch, _ in mismatches):
            return None
        mismatch, place = mismatches[0]
        assert mismatch
        if set(mismatch.names) & set(shape.inherited) and mismatch.kind == "bad-keyword":
            return ""
        if set(mismatch.names) & set(shape.optional):
            certain = tuple(
                k for k in passed if k[0] not in set(mismatch.names) & set(shape.optional)
            )
            outcome = self._call(use, shape._replace(keywords=certain), things)
            return outcome or f"it {mismatch.message}, which the engine passes only at times"
        is_value = mismatch.kind == "bad-unpack" and found[0][0].results != (0,)
        guarded = self.is_guarded(use, "value" if is_value else "call")
        message = f"`{name}` {mismatch.message}"
        return Finding(
            mismatch.kind, name, use.file, use.line, guarded, message, place, details=mismatch.names
        )

    def _truth(self, fact: str) -> bool | None:
        if fact not in self._truths:
            self._truths[fact] = self._decide(fact)
        return self._truths[fact]

    def _decide(self, fact: str) -> bool | None:
        path, _, keyword = fact.partition("?")
        path, _, call = path.partition("!")
        things = self.library.resolve(path)
        if isinstance(things, Missing):
            return False
        if not keyword and not call:
            return None if any(isinstance(t, Unknown) or _is_none(t) for t in things) else True
        signatures = [signature for signature, _ in self.signatures(path) or []]
        if not signatures:
            return None
        if call:
            return any(not signature.mismatch(shape_in(call)) for signature in signatures)
        return any(p.name == keyword and p.kind != STARS for s in signatures for p in s.parameters)


def _is_none(thing: Thing) -> bool:
    return isinstance(thing, Opaque) and thing.literal == "None"


def _site(use: Use) -> tuple[str, int, str]:
    return use.file, use.line, use.kind


def _family(use: Use) -> tuple[str, str]:
    """Calls of one function are alike, and so are attributes of one owner."""
    return use.kind, use.path if use.shape else symbol(use.path).rpartition(".")[0]


def merged(findings: list[Finding]) -> list[Finding]:
    """One finding per kind, symbol and place: an unguarded one, if there is any."""
    best: dict[tuple[str, int, str, str], Finding] = {}
    for finding in findings:
        key = finding.file, finding.line, finding.symbol, finding.kind
        if key not in best or (best[key].guarded and not finding.guarded):
            best[key] = finding
    return [best[key] for key in sorted(best)]
