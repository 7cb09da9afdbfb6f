"""Do random things to a project, and compare each verdict with that of a fresh store."""

import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
from pathlib import Path

from tests.sequences.project import BAD, INPUTS, observed
from tests.support import docker
from tests.support.workspace import checks


class WrongVerdict(AssertionError):
    """A verdict is not about the inputs as they are now."""


class Sequences:
    """Plays sequences on one project. They share its store, so later ones meet more stale work."""

    def __init__(self, project):
        self.project, self.workspace = project, project.workspace
        self.store = Path(self.workspace.env["KMATRIX_CACHE"])
        self.chance = random.Random()
        self.steps = []  # of the current sequence, to show when it fails
        self.reused = 0  # how many verdicts had a case that was reused
        self._epochs = itertools.count(1)

    def play(self, seed):
        """Play one sequence. Which steps it has depends on the seed alone."""
        self.chance.seed(seed)
        self.steps = [f"seed {seed}"]
        weights = {
            self.edit: 8,
            self.bump: 2,
            self.undo_edits: 2,
            self.retag: 2,
            self.remove_tag: 1,
            self.remove_stored_file: 1,
            self.kill_a_run: 2,
            self.edit_during_a_run: 2,
            self.build: 1,
            self.verify: 1,
        }
        count = self.chance.randint(1, 6)
        for step in self.chance.choices(list(weights), list(weights.values()), k=count):
            step()
        verdict = self.build()
        self._compare(self._run("list"), "list")
        self._compare_with_a_fresh_store(verdict)

    def edit(self, name=None):
        name = name or self.chance.choice(INPUTS)
        others = [value for value in (0, 0, 1, 1, 1, 2) if value != self.project.values[name]]
        self._set(name, others[int(self.chance.random() * len(others))])

    def bump(self):
        """Build, and edit one input, so that the next build is offered this one's cases."""
        for name in (name for name in INPUTS if self.project.values[name] == BAD):
            self._set(name, 0)  # nothing is kept of a check that fails
        self.build()
        self.edit(self.chance.choice(("unread", "source", "module", "table", "pin_env")))

    def undo_edits(self):
        """Go back to the first state, whose keys the store has seen before."""
        for name in (name for name in INPUTS if self.project.values[name]):
            self._set(name, 0)

    def retag(self):
        """Put another of this store's images under one of its latest tags."""
        source, target = self._pick(self._tags()[:12]), self._pick(self._tags()[:4])
        if source:
            self.steps.append(f"tag {source} as {target}")
            docker.docker("tag", source, target)

    def remove_tag(self):
        if tag := self._pick(self._tags()[:4]):
            self.steps.append(f"remove {tag}")
            docker.docker("rmi", tag, check=False)

    def remove_stored_file(self):
        """Do as a cache cleaner does, to one of the files that were stored last."""
        kinds = ("wheels", "snapshots", "trees", "files", "images", "records", "roots", "tools")
        paths = [path for kind in kinds for path in (self.store / kind).rglob("*")]
        files = sorted(filter(Path.is_file, paths), key=lambda path: -path.stat().st_ctime)
        if path := self._pick(files[:30]):
            self.steps.append(f"remove {path.relative_to(self.store)}")
            path.unlink()

    def kill_a_run(self):
        self.edit()
        with self._run_for_a_while() as process, contextlib.suppress(ProcessLookupError):
            self.steps.append("kill it")
            os.killpg(process.pid, signal.SIGKILL)

    def edit_during_a_run(self):
        """Edit an input, change it again while that is being built, and then come back."""
        name = self.chance.choice(INPUTS)
        self.edit(name)
        as_started = self.project.values[name]
        with self._run_for_a_while():
            self.edit(name)
        self._set(name, as_started)

    def build(self):
        return self._compare(self._run("build"), "build")

    def verify(self):
        """Run the checks alone. If the image is due, that gives no verdict, and not a stale one."""
        verdict = self._run("verify")
        if verdict["status"] != "unbuilt":
            self._compare(verdict, "verify")

    def _set(self, name, value):
        self.steps.append(f"{name}={value}")
        self.project.set(name, value)

    def _pick(self, items):
        """Choose an item, and use up the same randomness however many there are."""
        position = self.chance.random()
        return items[int(position * len(items))] if items else None

    def _tags(self, store=None):
        """Return the tags that were made through a store and still exist, the latest first."""
        notes = ((store or self.store) / "tags").glob("*.json")
        latest = sorted(notes, key=lambda path: -path.stat().st_mtime)
        existing = docker.tags()
        return [tag for tag in (json.loads(path.read_text()) for path in latest) if tag in existing]

    @contextlib.contextmanager
    def _run_for_a_while(self):
        """Start a build, enter the block at a random line of its progress, and then wait for it."""
        lines = self.chance.randint(1, 10)
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        arguments = ("build", "--packages-only")
        with self.workspace.start(*arguments, start_new_session=True, **options) as process:
            self.steps.append(f"build until {list(itertools.islice(process.stderr, lines))[-1:]}")
            yield process
            assert "Traceback (most recent call last)" not in process.stderr.read()

    def _run(self, command, *arguments):
        self.steps.append(" ".join([command, *arguments]))
        cell = self.workspace.run(command, "--packages-only", "--json", *arguments).cell
        self.reused += any(case.get("reused") for case in checks(cell)["kernels-cpu"]["cases"])
        return observed(cell)

    def _compare(self, verdict, origin, expected=None):
        expected = expected or self.project.expected()
        if verdict != expected:
            steps = "\n  ".join(self.steps)
            raise WrongVerdict(f"{origin} gave {verdict}\ninstead of {expected}, after\n  {steps}")
        return verdict

    def _compare_with_a_fresh_store(self, verdict):
        """Build with an empty store, and with new keys so that the daemon has nothing to reuse."""
        self.project.write_matrix("fresh.yaml", epoch=next(self._epochs))
        fresh = self.workspace.folder.parent / "fresh store"
        self.workspace.env["KMATRIX_CACHE"] = str(fresh)
        try:
            self._compare(verdict, "the used store", self._run("build", "-f", "fresh.yaml"))
        finally:
            self.workspace.env["KMATRIX_CACHE"] = str(self.store)
            self.remove_images(fresh)
            shutil.rmtree(fresh)

    def remove_images(self, store=None):
        """Remove the tags that were made through a store."""
        if tags := self._tags(store):
            docker.docker("rmi", *tags, check=False)
