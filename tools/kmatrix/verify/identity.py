"""identity: is this the pin's build, on the promised base? Judged from the probe's facts."""

from collections.abc import Iterator
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kmatrix.images.inventory import TRITONS, Inventory
from kmatrix.records import Case
from kmatrix.verify.probe_output import ProbeOutput
from kmatrix.verify.target import CheckTarget

_PROMISED = ("build", "torch", "triton")


def judge(facts: dict[str, Any], subject: CheckTarget) -> ProbeOutput:
    now, build = Inventory(facts), facts["build"]
    before, after = build["base"], now.versions
    library = canonicalize_name(build["distribution"])
    changed = sorted(n for n in {*before, *after} - {library} if before.get(n) != after.get(n))
    module, fingerprint = subject.library.module, subject.fingerprint
    problems = {
        "build": _build(facts, module, fingerprint) if fingerprint else "",
        # In a build that is not ours, a copy that a wheel installed may well hide another.
        "copies": _copies(facts) if fingerprint or not library else "",
        "requirements": "; ".join(_unmet(now, library, build["requires"], changed)),
        "platform": _platform(facts["torch"], subject.library.platform),
        "torch": _swapped(("torch",), before, after),
        "triton": _swapped(TRITONS, before, after),
    }
    cases = [Case(name, "failed" if why else "passed", why) for name, why in problems.items()]
    notes = [_change(name, before, after) for name in changed]
    notes += _newly_unmet(now, before, changed)
    if not fingerprint:
        unknown = "there is no record of how this was built"
        cases = [Case(c.name, "skipped", unknown) if c.name in _PROMISED else c for c in cases]
        notes += _as_found(facts, module)
        # AITER's kernels run on the Triton that came with torch, and its installer replaces that.
        if subject.library.platform == "rocm" and (replaced := _not_torchs_triton(now)):
            cases[-1] = Case("triton", "failed", replaced)
    if subject.toolchain:
        cases[3] = Case("platform", "skipped", "a toolchain base's torch need not drive its GPU")
    pinned = {
        canonicalize_name(each.name)
        for each in now.applicable(build["requires"])
        if any(clause.operator == "==" for clause in each.specifier)
    }
    moved = [name for name in changed if name in after and (name in before or name in pinned)]
    places = facts["places"]
    data = {
        "packages": after,
        "places": places,
        "moved": sorted({module for name in moved for module in facts["modules"].get(name, ())}),
    }
    return ProbeOutput(cases, notes, data)


def _build(facts: dict[str, Any], module: str, fingerprint: str) -> str:
    build = facts["build"]
    wheel = f"{build['distribution']} {build['version']}"
    if build["fingerprint"] != fingerprint:
        return f"the image was built as {build['fingerprint']}, not {fingerprint}"
    if not facts["provides"]:
        return f"the wheel {wheel} has no module {module}"
    if not facts["home"] or not facts["loads"]:
        return f"{wheel} is not installed where this Python looks"
    if foreign := [path for path in facts["loads"] if path.rpartition("/")[0] != facts["home"]]:
        return f"{module} loads from {foreign[0]}, not from {wheel} in {facts['home']}"
    if changed := facts["changed"]:
        return f"{len(changed)} installed files differ from the wheel's, such as {changed[0]}"
    return ""


def _as_found(facts: dict[str, Any], module: str) -> Iterator[str]:
    build = facts["build"]
    wheel = f"{build['distribution']} {build['version']}".strip() or "no wheel of its own"
    yield f"{module} loads from {', '.join(facts['loads'])} ({wheel})"
    if changed := facts["changed"]:
        yield f"{len(changed)} installed files differ from the wheel's, such as {changed[0]}"
    if copies := _copies(facts):
        yield copies


def _copies(facts: dict[str, Any]) -> str:
    others = [path for path in facts["copies"] if path.rpartition("/")[0] != facts["home"]]
    return f"a second copy can shadow it: {', '.join(others)}" if others else ""


def _unmet(now: Inventory, library: str, requires: list[str], changed: list[str]) -> Iterator[str]:
    """The library's own, and those of what came with it. Not what the base lacked before."""
    wanted = [(library, each) for each in now.applicable(requires)]
    seen = set()
    for owner, requirement in wanted:
        name = canonicalize_name(requirement.name)
        if not now.meets(requirement):
            yield _complaint(now, owner, requirement)
        elif name in changed and name not in seen:
            seen.add(name)
            lines = now.facts["packages"][name]["requires"]
            for extra in requirement.extras or [""]:
                wanted += [(name, each) for each in now.applicable(lines, extra)]


def _complaint(now: Inventory, owner: str, requirement: Requirement) -> str:
    version = now.versions.get(canonicalize_name(requirement.name))
    return f"{owner} needs {requirement}, and the image has {version or 'none'}"


def _newly_unmet(now: Inventory, before: dict[str, str], changed: list[str]) -> Iterator[str]:
    for owner, package in now.facts["packages"].items():
        if owner in before and owner not in changed:
            for each in now.applicable(package["requires"]):
                if canonicalize_name(each.name) in changed and not now.meets(each):
                    yield _complaint(now, owner, each)


def _platform(torch: dict[str, Any] | None, platform: str) -> str:
    if torch and torch[platform]:
        return ""
    found = f"torch {torch['version']} is not a {platform} build" if torch else "there is no torch"
    return f"{found}; if that is meant, give the base `toolchain: true`, or `verify` --toolchain"


def _swapped(family: tuple[str, ...], before: dict[str, str], after: dict[str, str]) -> str:
    changes = [_change(n, before, after) for n in family if before.get(n) != after.get(n)]
    if changes and any(name in before for name in family):
        return f"a requirement replaced the base's {family[0]}: {'; '.join(changes)}"
    return ""


def _not_torchs_triton(now: Inventory) -> str:
    """With no base to compare with, torch's own requirement says which one was there."""
    found = [now.versions[name] for name in TRITONS if name in now.versions]
    for each in now.applicable(now.facts["packages"].get("torch", {}).get("requires", ())):
        if found and canonicalize_name(each.name) in TRITONS and not now.meets(each):
            return f"torch needs {each}, and the image has {', '.join(found)}"
    return ""


def _change(name: str, before: dict[str, str], after: dict[str, str]) -> str:
    if name not in before:
        return f"{name} {after[name]} was added"
    if name not in after:
        return f"{name} {before[name]} was removed"
    return f"{name} went from {before[name]} to {after[name]}"
