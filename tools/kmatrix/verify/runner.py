"""Climb the ladder at one site, leaving a record at each step."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import Any

from kmatrix.errors import BuildError, UnreachableError
from kmatrix.host import gpus
from kmatrix.host.log import Activity, Log
from kmatrix.matrix.library import cases_file
from kmatrix.probe_client import protocol
from kmatrix.records import CHECKS, NEEDS, ON_DEVICE, Record, Verdict
from kmatrix.store import Store
from kmatrix.verify import contract, identity
from kmatrix.verify.probe_output import ProbeOutput
from kmatrix.verify.requests import CheckRequest, EngineSource, answers, judged, plan_checks
from kmatrix.verify.result_store import ResultStore
from kmatrix.verify.target import CheckTarget

_Found = dict[str, Record | str]
# The contract is judged with what identity and imports saw, even where they failed.
_AFTER = NEEDS | {"contract": ("identity", "imports")}


def _with_needs(check: str) -> set[str]:
    return {check}.union(*map(_with_needs, _AFTER.get(check, ())))


def _parallel_groups(*, overlap: bool) -> list[list[str]]:
    """The checks in turns. Timings must have the machine to themselves."""

    def turn(check: str) -> object:
        return _with_needs(check) - {check} if overlap and check != ON_DEVICE else check

    return [list(checks) for _, checks in groupby(CHECKS, turn)]


def on_gpus(question: CheckRequest, at_hand: Sequence[gpus.Gpu]) -> list[CheckRequest]:
    """The kernel tests, once for each kind of GPU that runs one of their archs."""
    return [question.on(gpu) for gpu in gpus.suited(at_hand, question.job["archs"])]


@dataclass(frozen=True)
class CheckRunner:
    site: protocol.Environment
    subject: CheckTarget
    key: str  # what its records are about: an image's config digest, or a host's name
    store: Store
    engines: Sequence[EngineSource]
    activity: Activity

    def run(self, *, again: bool, upto: str | None = None, overlap: bool = False) -> Verdict:
        """Run each check that has no current record; with `again`, every check.

        With `upto`, only that check and those that it needs. With `overlap`, those that do not
        need each other run at once.
        """
        wanted = _with_needs(upto) if upto else set(CHECKS)
        result_store, asked = ResultStore(self.store), plan_checks(self.subject, self.engines)
        with self.store.lock("ladder", self.key):
            stored = answers(result_store, self.key, asked)
            # What another machine found on its GPU stands, since we cannot run that again.
            found = {
                check: answer
                for check, answer in stored.items()
                if isinstance(answer, str) or check == ON_DEVICE or not again
            }
            for rung in _parallel_groups(overlap=overlap):
                due = [
                    question
                    for check in rung
                    if isinstance(question := asked[check], CheckRequest)
                    and check in wanted
                    and (check == ON_DEVICE or check not in found)
                    and not self._is_blocked(check, found)
                ]
                found |= self._at_once(due, partial(self._answer, found=found, again=again))
        return judged(self.subject, found)

    def _at_once(self, due: list[CheckRequest], answer: Callable[[CheckRequest], _Found]) -> _Found:
        if len(due) < 2:
            return answer(due[0]) if due else {}
        found: _Found = {}
        with ThreadPoolExecutor(len(due)) as pool:
            for finished in as_completed([pool.submit(answer, question) for question in due]):
                found |= finished.result()
                if len(left := [each.check for each in due if each.check not in found]) == 1:
                    self.activity.step(f"waiting for {left[0]}")
        return found

    def _answer(self, question: CheckRequest, found: _Found, *, again: bool) -> _Found:
        check = question.check
        try:
            if check != ON_DEVICE:
                return {check: self._run(question, found)}
            self._on_gpus(question, again=again)
            return answers(ResultStore(self.store), self.key, {check: question})
        except UnreachableError as error:
            return {check: found.get(check, error.message)}

    def _is_blocked(self, check: str, found: _Found) -> bool:
        failed = {c.name for c in judged(self.subject, found).checks if c.status == "failed"}
        return any(need in failed or need not in found for need in NEEDS.get(check, ()))

    def _on_gpus(self, question: CheckRequest, *, again: bool) -> None:
        for each in on_gpus(question, self.site.gpus()):
            if again or not ResultStore(self.store).latest(self.key, each.key):
                with self.store.lock("gpu"):  # two at once would spoil each other's times
                    self._run(each, {})

    def _run(self, question: CheckRequest, found: _Found) -> Record:
        created, started = datetime.now(UTC), time.monotonic()
        about = self.subject.fingerprint or self.key[-12:]
        path = self.store.folder("logs") / f"{question.check}-{about}-{created:%Y%m%dT%H%M%S}.log"
        doing = f"checking {question.check}" + (f" on {question.gpu.name}" if question.gpu else "")
        with self.activity.logged(doing, path) as log:
            try:
                answer = self._ask(question, found, log)
            except BuildError as error:
                answer = ProbeOutput.failure(error.message)
            for case in answer.cases:
                if case.status == "failed" and case.required:
                    log.write(f"FAILED {case.name}: {case.reason}")
        cases = answer.cases
        if question.gpu:  # a device speaks for its own archs alone
            cases = [replace(c, arch=arch) for arch in question.job["archs"] for c in cases]
        record = Record(
            image=self.key,
            check=question.check,
            code=question.code,
            environment=question.environment,
            created=created.isoformat(timespec="microseconds"),
            seconds=round(time.monotonic() - started, 2),
            cases=tuple(cases),
            notes=tuple(answer.notes),
            data=answer.data,
            log=path.relative_to(self.store.root).as_posix(),
        )
        ResultStore(self.store).add(record)
        return record

    def _ask(self, question: CheckRequest, found: _Found, log: Log) -> ProbeOutput:
        if question.check == "contract":
            return self._contract(question, found, log)
        job = question.job | {"engines": contract.ENGINES}
        probe_settings, other_user = self.site.probe_settings, ProbeOutput([])
        if (
            question.check == "imports"
            and probe_settings["disposable"]
            and not probe_settings["ours"]
        ):
            # In a container of its own: each user's import leaves files that stop the next user's.
            other_user = self._probe(job | {"check": "other-user"}, log)
        answer = self._probe(job, log, question.gpu)
        if question.check == "identity" and answer.data:
            return identity.judge(answer.data, self.subject)
        return answer + other_user

    def _contract(self, question: CheckRequest, found: _Found, log: Log) -> ProbeOutput:
        """Compare the engines with the library, and let the recipe audit what they use."""
        library = self.subject.library
        data = {name: each.data for name, each in found.items() if isinstance(each, Record)}
        facts, loaded = data["identity"], data.get("imports", {})
        answer, used = contract.check(
            self.site, self.store, library, self.engines, facts, loaded, log
        )
        if used and loaded and cases_file("contract") in library.files:
            answer += self._probe(question.job | {"used": used}, log)
        return answer

    def _probe(self, job: dict[str, Any], log: Log, gpu: gpus.Gpu | None = None) -> ProbeOutput:
        return ProbeOutput.from_probe(
            protocol.ask(self.site, job, self.subject.library.folder, log, gpu)
        )
