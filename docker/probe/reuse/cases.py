"""Keep the results of cases in the host's store, under keys of all that they read.

As for a compile, a first key leads to the lists of files that earlier runs of the case opened. With
the present contents of one list's files it makes a second key, which leads to the result.
"""

import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from probe.compilers import host_store
from probe.compilers.relay import relaying
from probe.image_facts import FACTS
from probe.job import ROOT, Case, Job
from probe.reuse.layer import NOT_OF_THE_IMAGE, Layer, portable
from probe.runner import Runner

_MOST_LISTS = 8  # for one first key
_DIFFERS_BY_RUN = ("HOSTNAME", host_store.VARIABLE)
_NOT_OF_A_RESULT = ("reuse", "jobs")  # keys of the job


def run_check(runner: Runner, check: Callable[[Runner], list[Case]]) -> list[Case]:
    """Run a check with the host's store at hand, and keep what it found unless anything failed."""
    folder = Path(tempfile.mkdtemp(prefix="kmatrix-reuse-"))
    folder.chmod(0o755)
    with relaying(runner, folder):
        if runner.job["reuse"]["base"]:
            try:
                runner.stored = StoredCases(runner.job, _layer(runner.job, folder))
            except (OSError, ImportError) as error:
                print(f"no case is reused: {error}", file=sys.stderr)
        cases = check(runner)
        if runner.stored and not runner.fault and not any(map(_is_bad, cases)):
            runner.stored.keep()
    return cases


def _is_bad(case: Case) -> bool:
    """Return whether a case fails its check, or keeps it from passing."""
    is_bad = case["status"] == "failed" or (case["status"] == "skipped" and case.get("cause"))
    return bool(is_bad and case.get("required", True))


def _layer(job: Job, own_folder: Path) -> Layer:
    """Return the image's files. The first of its checks reads them for the others."""
    key = _digest([job["reuse"]["image"], _hash_of_files(Path(__file__).parent)])
    if stored := _get(key):
        return Layer(**stored)
    layer = Layer.read("/", FACTS / "build.json", {*NOT_OF_THE_IMAGE, str(ROOT), str(own_folder)})
    _put(key, asdict(layer))
    return layer


class StoredCases:
    """Finds the results of one check's cases, and notes what those that do run have opened.

    A case is taken to have read all that was opened while it ran, even by its neighbours.
    """

    def __init__(self, job: Job, layer: Layer) -> None:
        from probe.reuse.opens import OpenLog  # here, since a Python may lack ctypes

        settings = {name: value for name, value in job.items() if name not in _NOT_OF_A_RESULT}
        env = {name: value for name, value in os.environ.items() if name not in _DIFFERS_BY_RUN}
        image = [job["reuse"]["base"], layer.listing, env, os.getuid()]
        self._common = _digest([image, settings, _hash_of_files(ROOT)])
        self._hashes = layer.hashes
        self._log = OpenLog(layer.folders)
        self._inherited: set[str] = set()
        self._new: list[tuple[str, set[str], Case]] = []

        # Some file systems accept a watch, and then report nothing.
        (FACTS / "build.json").read_bytes()
        if not self._log.position():
            raise OSError("this file system does not report which files are opened")

    def result(self, call: object, run: Callable[[], Case]) -> Case:
        """Return the stored result of a call, with `reused` set, or else what `run` returns."""
        key = _digest([self._common, call])
        for files in _get(key) or ():
            if stored := _get(self._second_key(key, files)):
                return {**stored, "reused": True}
        start = self._log.position()
        case = run()
        if case["status"] == "passed":
            # A copy, since the check goes on to change it.
            self._new.append((key, self._log.since(start), json.loads(json.dumps(case))))
        return case

    @contextmanager
    def inherited(self) -> Iterator[None]:
        """Count what is opened in this block for every case, as it is by a process that forks."""
        start = self._log.position()
        yield
        self._inherited |= self._log.since(start)

    def keep(self) -> None:
        """Store the results of the cases that ran and passed."""
        for key, opened, case in self._new if self._log.is_complete else ():
            files = sorted(self._hashes.keys() & map(portable, opened | self._inherited))
            _put(self._second_key(key, files), case)
            _put(key, [files, *(each for each in _get(key) or () if each != files)][:_MOST_LISTS])

    def _second_key(self, key: str, files: Sequence[str]) -> str:
        return _digest([key, [[file, self._hashes.get(file)] for file in files]])


def _hash_of_files(folder: Path) -> str:
    """Hash the files that the host sent, but the job."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    named = ((str(path.relative_to(folder)), path) for path in files if path != ROOT / "job.json")
    return _digest([[name, hashlib.sha256(path.read_bytes()).hexdigest()] for name, path in named])


def _get(key: str) -> Any:
    return json.loads(host_store.get(key).get("json", b"null"))


def _put(key: str, value: object) -> None:
    host_store.put(key, {"json": json.dumps(value).encode()})


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
