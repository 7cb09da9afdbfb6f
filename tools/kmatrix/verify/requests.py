"""Compute each check's job and cache key. A stored result with the same key is reused."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kmatrix.matrix.library import cases_file
from kmatrix.records import CHECKS, Check, Record
from kmatrix.records.current import CheckKey
from kmatrix.store import digest
from kmatrix.verify.code_files import CheckCode, code_of
from kmatrix.verify.target import CheckTarget

# `list` computes keys too, and must not wait for the code that runs checks or fetches sources.
if TYPE_CHECKING:
    from kmatrix.sources import Tree
    from kmatrix.verify.devices import Device


@dataclass(frozen=True)
class EngineSource:
    """An engine of the matrix, for the contract check to read."""

    name: str
    served: bool
    key: str | None  # of its source; None if that is not known
    fetch: Callable[[], "Tree"]


@dataclass(frozen=True)
class CheckRequest:
    """The inputs of one run of a check."""

    check: Check
    code: str  # a hash of the job, and of the files that run it
    environment: dict[str, Any]  # the rest of the key, which the record shows in full
    job: dict[str, Any]  # what the probe is told
    files: CheckCode  # what the probe is given

    @property
    def key(self) -> str:
        """Return the key of the record that this request produces."""
        return Record.key_of(self.check.name, self.code, self.environment)

    def on(self, device: "Device") -> "CheckRequest":
        """Return the request for one device, with only the archs that the device tests."""
        return replace(
            self,
            environment=self.environment | device.facts,
            job=self.job | {"archs": device.archs_among(self.job["archs"])},
        )


def plan_checks(
    target: CheckTarget, engines: Sequence[EngineSource]
) -> dict[str, CheckRequest | str]:
    """Return each check's request, or the reason why it cannot run on this target."""
    return {
        name: _obstacle(check, target) or _request(check, target, engines)
        for name, check in CHECKS.items()
    }


def check_keys(plan: Mapping[str, CheckRequest | str]) -> dict[str, CheckKey]:
    """Reduce a plan to what is needed to recognize its records."""
    return {
        name: CheckKey(reason=each) if isinstance(each, str) else CheckKey(each.code, each.key)
        for name, each in plan.items()
    }


def _obstacle(check: Check, target: CheckTarget) -> str | None:
    files = target.library.files
    if check.needs_cases and cases_file(check.name) not in files and check.audits not in files:
        return f"the recipe has no {cases_file(check.name)}"
    if check.is_per_device and target.toolchain:
        return "a toolchain base cannot drive a GPU"
    return None


def _request(check: Check, target: CheckTarget, engines: Sequence[EngineSource]) -> CheckRequest:
    options: dict[str, Any] = {"vendored": target.vendored}
    if check.is_per_device:
        options |= {"only": target.only, "warm": target.warm}
    job = target.library.job(check.name, target.archs)
    job |= {name: value for name, value in options.items() if value}

    environment = {}
    if check.name == "contract":
        environment["engines"] = {engine.name: [engine.key, engine.served] for engine in engines}
    files = code_of(check, target.library)
    jobs_read = [target.library.job(name, target.archs) for name in check.reads]
    code = digest([files.digest, job, jobs_read])
    return CheckRequest(check, code[:16], environment, job, files)
