"""One cell whose build can be held at any stage, and what must be true whenever it is stopped."""

import contextlib
import json
import os
import signal
import subprocess
import uuid
import zipfile
from urllib.parse import urlsplit

from kmatrix.images.probe import HANDSHAKE_SECONDS
from kmatrix.project import status
from kmatrix.project.project import OfflineResolver, Project
from kmatrix.sources import folder
from kmatrix.store import Store, file_digest
from tests.faults.parts import hear_ctrl_c, processes, small_disk
from tests.support import servers
from tests.support.git import Repo
from tests.support.workspace import Ran, Workspace, tiny_source, write_files

# In a run's order; those in one group may run at once. The contract check copies, then downloads.
GROUPS = [[each] for each in ("lock", "packages", "fetch", "base", "inventory", "wheel", "image")]
GROUPS += [["identity", "linkage"], ["imports"], ["copying", "download", "compile", "kernels-cpu"]]
GROUPS += [["tagging"]]
STAGES = [stage for group in GROUPS for stage in group]

# In a container, a stage waits in a process that the test sees from outside, and ends to go on.
_PAUSE = "python3 -S -c 'import signal; signal.pause()' {word} {stage} || true"
_IN_EACH_CHECK = """\
import json, os, sys
if os.path.exists("/kmatrix/job.json"):
    check = json.load(open("/kmatrix/job.json"))["check"]
    is_case = sys.orig_argv[1] != "-c"  # before its first, the probe tries whether Python starts
    if is_case != (check == "inventory") and not os.path.exists(mark := "/dev/shm/" + check):
        open(mark, "w").close()
        os.system("{pause}".replace("STAGE", check))
"""


def group_of(stage):
    return next(number for number, group in enumerate(GROUPS) if stage in group)


class Scene(contextlib.ExitStack):
    def __init__(self, path, own, base, index, *, pip=False):
        super().__init__()
        self.own, self.word = own, uuid.uuid4().hex[:12]
        self.workspace = Workspace(path / "work space")
        self.store = Store(self.workspace.folder / "store")
        self.alias = f"kmatrix:tiny-{self.word}-b"
        self.run, self.paused, self.fixed_tags = None, [], {}
        self._parts = path, base, index, pip

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self._set_up(*self._parts)
            undo.pop_all()
        return self

    def _set_up(self, path, base, index, pip):
        def pause(stage):
            return _PAUSE.format(word=f"pause-{self.word}", stage=stage)

        self.disk = self.enter_context(small_disk(self.store.root))
        self.repo = Repo(tiny_source(path / "served" / "tiny", {"extra.sh": pause("wheel")}))
        self.commit = self.repo.commit(tag="v1.0")
        served = self.enter_context(servers.git_server(path / "served"))
        ends = (urlsplit(served).port, index.port, self.own.socket)
        git, packages, self.api = (self.enter_context(servers.gate(end)) for end in ends)
        engine, needed = f"engine{self.word}", f"needed{self.word}"
        index.add_wheel(engine, "1.0", {"engine/__init__.py": "from tiny import scale  # halfway"})
        index.add_wheel(needed, "1.0")
        self.gates = {
            "lock": (git, b"PACK"),
            "packages": (packages, f"GET /{needed}/".encode()),
            "fetch": (git, self.repo.git("rev-parse", "HEAD:native.c").encode()),
            "copying": (self.api, b"/archive?path=%2Fusr"),
            "download": (packages, b"# halfway"),
            "tagging": (self.api, f"/tag?tag=tiny-{self.word}-b&".encode()),
        }
        self.workspace.env |= self.own.env | {
            "PIP_INDEX_URL": index.url.replace(str(index.port), str(packages.port)),
            "PIP_EXTRA_INDEX_URL": " ",
        }
        hook = _IN_EACH_CHECK.format(pause=pause("STAGE"))
        site = "$(python3 -c 'import site; print(site.getsitepackages()[0])')"
        run = [f"cat >{site}/pausing.py <<'END'\n{hook}END"]
        run += [f"echo import pausing >{site}/pausing.pth", pause("base")]
        pin = {"git": f"git://127.0.0.1:{git.port}/tiny", "ref": "v1.0", "serves": "e"}
        bases = {"b": base | {"run": run, "pip": [needed] * pip}}
        self.workspace.matrix({self.word: pin}, bases, engines={"e": {"pypi": f"{engine}==1.0"}})
        recipe = self.workspace.folder / "docker/libraries/tiny"
        patient = (recipe / "recipe.yaml").read_text().replace(": 15", ": 600")
        write_files(recipe, {"recipe.yaml": patient, "warm.sh": f"#!/bin/sh\n{pause('image')}\n"})

    def pauses(self):
        found = processes(f"pause-{self.word}").items()
        return {pid: words[-1] for pid, words in found if words[-2] == f"pause-{self.word}"}

    def _let_pass(self, until=None):
        """End the pauses before that stage, and tell whether it has been reached."""
        pauses, held = self.pauses(), STAGES[STAGES.index(until) :] if until else []
        if until in ("copying", "download") and "checking contract" not in self._said("err"):
            held.remove("compile")  # on one core it comes first
        for pid, stage in pauses.items():
            if stage not in held:
                self.paused.append(stage)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        return until in pauses.values()

    def _said(self, name):
        return (self.workspace.folder / name).read_text()

    def has_passed(self, stage):
        check = "contract" if stage in ("copying", "download") else stage
        has_ended = self.run and self.run.poll() == 0
        return has_ended or any(self.store.root.glob(f"records/*/{check}.*"))

    def start(self, stage=None):
        """Start a build, and return once it is held at that stage. False if it ended first."""
        self.gate, words = self.gates.get(stage, (None, None))
        if self.gate:
            self.gate.hold(words)
        remote = f"tcp://127.0.0.1:{self.api.port}" if self.gate is self.api else None
        self.workspace.env["DOCKER_HOST"] = remote or self.own.env["DOCKER_HOST"]
        self.paused = []
        out, err = (self.workspace.folder / name for name in ("out", "err"))
        with out.open("w") as stdout, err.open("w") as stderr:
            options = {"start_new_session": True, "preexec_fn": hear_ctrl_c}
            self.run = self.workspace.start(
                "build", "--json", stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, **options
            )
        self.callback(self.run.wait)
        self.callback(self.run.kill)

        def is_past(stage):
            return any(group_of(each) > group_of(stage) for each in self.pauses().values())

        def is_there():
            is_held = self._let_pass(stage) or (self.gate and self.gate.reached.is_set())
            if not is_held and stage and is_past(stage):
                self._let_pass()
            return is_held or self.run.poll() is not None

        servers.wait_until(is_there, f"the stage {stage}", 600)
        return self.run.poll() is None

    def finish(self, *, release=True):
        """Without `release`, the run has to end while its stage is still held."""
        if release:
            self.release()
        servers.wait_until(
            lambda: (release and self._let_pass()) or self.run.poll() is not None,
            "its end",
            300 if release else 60,
        )
        out, err = self._said("out"), self._said("err")
        print(err)
        if self.run.returncode == 1:  # the store goes with its disk
            print(*(log.read_text()[-1500:] for log in self.store.root.glob("logs/*")), sep="\n")
        assert "Traceback (most recent call last)" not in err
        return Ran(self.run.returncode, out, err)

    def release(self):
        if self.gate:
            self.gate.release()

    def containers(self, *flags):
        return self.own.docker("ps", "--quiet", *flags)

    def children(self):
        """What is left of the run's session: its git and its docker."""
        found = []
        for pid, words in processes("\0").items():
            with contextlib.suppress(OSError):
                found += [words] * (os.getsid(pid) == self.run.pid)
        return found

    def assert_ended(self):
        """It keeps what it saw last: by another look, a start that was under way may be over."""
        left = []

        def has_ended():
            left[:] = self.pauses(), self.children(), self.containers()
            return not any(left)

        with contextlib.suppress(AssertionError):
            servers.wait_until(has_ended, "all of the run to end", HANDSHAKE_SECONDS + 60)
        assert left == [{}, [], ""]

    def assert_sound(self):
        store, work = self.store, self.workspace
        for path in store.root.glob("[!t]*/**/*.json"):
            assert path.name.startswith(".") or json.loads(path.read_text()) is not None
        for path in store.root.glob("records/*/*.json"):
            cases = json.loads(path.read_text())["cases"]
            assert not [c for c in cases if c["status"] == "failed" and c.get("required", True)]
        assert [path.read_text() for path in store.root.glob("setbacks/*.json")] == []
        for path in store.root.glob("downloads/*/*"):
            assert file_digest(path) == path.parent.name
        for path in store.root.glob("wheels/*"):
            with zipfile.ZipFile(next(path.glob("*.whl"))) as wheel:
                assert wheel.testzip() is None
        whole = _contents(self.repo.path, folder.files(self.repo.path))
        for tree in store.root.glob("trees/*/src"):
            is_engine = (tree / "engine" / "__init__.py").exists()
            assert is_engine or _contents(tree, folder.walk(tree)) == whole
        if (work.folder / "matrix.lock").exists():
            entry = work.lock["sources"][f"tiny/{self.word}"]
            assert (entry["commit"], entry["describe"][:7]) == (self.commit, "v1.0-0-")

        project = Project.open(work.folder / "matrix.yaml", store)
        cell = status.current(OfflineResolver(project), project.matrix.cells[0])
        listed = self.own.docker("images", "--format={{.Repository}}:{{.Tag}} {{.ID}}")
        tags = dict(line.split() for line in listed.splitlines() if line.startswith("kmatrix"))
        assert cell.verdict.status != "failed"
        assert self.alias not in tags or cell.verdict.status == "cpu-verified"
        assert self.fixed_tags.items() <= tags.items()
        self.fixed_tags = tags


def _contents(tree, names):
    """Return the hash of each named file, and whether it is executable."""
    return {name: (file_digest(tree / name), os.access(tree / name, os.X_OK)) for name in names}
