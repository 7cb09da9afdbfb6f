"""What each check would ask of a subject. A record that answers the same is current."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kmatrix.matrix.library import cases_file
from kmatrix.records import CHECKS, ON_DEVICE, Record, Verdict, derive, on_devices
from kmatrix.resources import DOCKER, hash_files
from kmatrix.store import digest, file_digest
from kmatrix.verify.result_store import ResultStore
from kmatrix.verify.target import CheckTarget

if TYPE_CHECKING:
    from kmatrix.host.gpus import Gpu
    from kmatrix.matrix.cells import Cell
    from kmatrix.sources import Tree

_WITH_CASES = ("compile", "kernels-cpu", ON_DEVICE)
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class EngineSource:
    name: str
    served: bool
    key: str | None  # of its source; None if that is not known
    fetch: Callable[[], "Tree"]


@dataclass(frozen=True)
class CheckRequest:
    check: str
    code: str
    environment: dict[str, Any]
    job: dict[str, Any]  # for the probe
    gpu: "Gpu | None" = None

    @property
    def key(self) -> str:
        return Record.key_of(self.check, self.code, self.environment)

    def on(self, gpu: "Gpu") -> "CheckRequest":
        environment = {"gpu": gpu.name, "arch": gpu.arch, "driver": gpu.driver}
        archs = [arch for arch in self.job["archs"] if gpu.runs(arch)]
        return replace(self, environment=environment, job=self.job | {"archs": archs}, gpu=gpu)


def _used_by(check: str, files: Mapping[str, str], for_gpus: str) -> dict[str, str]:
    """Less the other checks' cases, so that editing those does not make this one run again."""
    others = {cases_file(each) for each in CHECKS if each != check}
    return {
        name: sha
        for name, sha in files.items()
        if name not in others and (check == ON_DEVICE or not name.startswith(for_gpus))
    }


@cache
def _our_code(check: str) -> str:
    probe = _used_by(check, hash_files(DOCKER / "probe"), "gpu/")
    if check == "contract":
        reader = hash_files(_HERE.parent / "contract")
        return digest([probe, reader, file_digest(_HERE / "contract.py")])
    judge = file_digest(_HERE / "identity.py") if check == "identity" else ""
    return digest([probe, judge])


def plan_checks(
    subject: CheckTarget, engines: Sequence[EngineSource]
) -> dict[str, CheckRequest | str]:
    """Each check's question, or the reason why it has none."""
    library = subject.library
    asked: dict[str, CheckRequest | str] = {}
    for check in CHECKS:
        if check in _WITH_CASES and cases_file(check) not in library.files:
            asked[check] = f"the recipe has no {cases_file(check)}"
        elif check == ON_DEVICE and subject.toolchain:
            asked[check] = "a toolchain base cannot drive a GPU"
        else:
            chosen = {"only": subject.only, "warm": subject.warm} if check == ON_DEVICE else {}
            chosen_here = {k: v for k, v in (chosen | {"vendored": subject.vendored}).items() if v}
            job = library.job(check, subject.archs) | chosen_here
            files = _used_by(check, library.files, "checks/gpu/")
            environment = {}
            if check == "contract":
                environment["engines"] = {each.name: [each.key, each.served] for each in engines}
            code = digest([_our_code(check), job, files])[:16]
            asked[check] = CheckRequest(check, code, environment, job)
    return asked


def questions(cell: "Cell", engines: Sequence[EngineSource]) -> dict[str, CheckRequest | str]:
    return plan_checks(CheckTarget.of(cell), engines)


def answers(
    result_store: ResultStore, image: str, asked: Mapping[str, CheckRequest | str]
) -> dict[str, Record | str]:
    def stored(question: CheckRequest) -> Record | None:
        if question.check == ON_DEVICE:
            return on_devices(result_store.records(image, ON_DEVICE), question.code)
        return result_store.latest(image, question.key)

    found = {check: q if isinstance(q, str) else stored(q) for check, q in asked.items()}
    return {check: answer for check, answer in found.items() if answer}


def judged(subject: CheckTarget, found: Mapping[str, Record | str]) -> Verdict:
    return derive(found, subject.archs, subject.required, subject.excuses)


def verdict(cell: "Cell", found: Mapping[str, Record | str]) -> Verdict:
    return judged(CheckTarget.of(cell), found)
