"""Run a workflow's own `run` steps, job by job, each with an empty folder, store and login.

Other people's actions have stand-ins here, and kmatrix is on PATH instead of being installed.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

from tests.support.github.expressions import fill, holds, text_of
from tests.support.github.hub import Hub
from tests.support.registries import Registry
from tests.support.workspace import ROOT

REPOSITORY = "Someone/Kernels"


@dataclass
class Job:
    """One run of a job; one of several, if it has a matrix."""

    name: str
    folder: Path
    env: dict
    log: str = ""
    ok: bool = True
    pushes: int = 0  # its requests that would change the registry

    @property
    def summary(self):
        return (self.folder / "summary").read_text()


@dataclass
class Workflow:
    """One run of a file in .github/workflows, with a local registry in place of GitHub's."""

    file: str
    hub: Hub
    registry: Registry
    daemon_of: Callable[[str], dict]  # a job's name -> the variables that select its daemon
    branch: str = "main"
    event: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    jobs: list = field(default_factory=list)
    needs: dict = field(default_factory=dict)

    def run(self, only=()):
        """Run every job in the file's order, or only the named ones."""
        self.folder = Path(tempfile.mkdtemp(dir=self.hub.folder))
        text = (ROOT / ".github/workflows" / self.file).read_text()
        self.spec = yaml.safe_load(text.replace("ghcr.io", self.registry.address))
        assert self.spec["env"]["REGISTRY"] == self.registry.address
        for name, spec in self.spec["jobs"].items():
            if not only or name in only:
                self.needs[name] = self._run_matrix(name, spec)
        return self

    def ran(self, name):
        """Return the runs of the job with this name."""
        return [job for job in self.jobs if job.name == name]

    @property
    def results(self):
        return {name: each["result"] for name, each in self.needs.items()}

    def artifact(self, name):
        return self.folder / "artifacts" / name

    def _ancestors(self, name):
        """Return the jobs that a job names in `needs`, and all that it depends on."""
        needs = self.spec["jobs"][name].get("needs", [])
        direct = [needs] if isinstance(needs, str) else needs
        return direct, {*direct, *(n for each in direct for n in self._ancestors(each)[1])}

    def _run_matrix(self, name, spec):
        """Run a job for each entry of its matrix, and return what `needs.NAME` then holds."""
        direct, every = self._ancestors(name)
        github = {"repository": REPOSITORY, "token": self.registry.password, "event": self.event}
        github["event_name"] = "pull_request" if "pull_request" in self.event else "schedule"
        context = {"github": github, "vars": self.variables}
        context["needs"] = {each: self.needs[each] for each in direct}
        all_is_well = all(self.results[each] == "success" for each in every)
        if not holds(spec.get("if"), context, all_is_well=all_is_well):
            return {"result": "skipped", "outputs": {}}
        entries = (
            fill(spec["strategy"]["matrix"], context)["include"] if "strategy" in spec else [{}]
        )
        assert 0 < len(entries) <= 256, "GitHub fails such a matrix"
        outputs = [self._run_job(name, spec, context | {"matrix": entry}) for entry in entries]
        passed = all(job.ok for job in self.ran(name))
        return {"result": "success" if passed else "failure", "outputs": outputs[-1]}

    def _run_job(self, name, spec, context):
        """Run a job once, and return its outputs."""
        assert fill(spec["runs-on"], context)
        folder = self.folder / f"{len(self.jobs)}-{name}"
        for each in ("work", "temp", "docker"):
            (folder / each).mkdir(parents=True)
        daemon = self.daemon_of(name)
        shutil.copy(Path(daemon["DOCKER_CONFIG"], "config.json"), folder / "docker")
        env = {k: v for k, v in os.environ.items() if not k.startswith(("KMATRIX_", "GITHUB_"))}
        env |= daemon | self.hub.env(daemon["PATH"])
        env |= {
            "DOCKER_CONFIG": str(folder / "docker"),
            "KMATRIX_CACHE": str(folder / "store"),
            "RUNNER_TEMP": str(folder / "temp"),
            "GITHUB_ACTIONS": "true",
            "GITHUB_ACTOR": self.registry.user,
            "GITHUB_REF_NAME": self.branch,
            "GITHUB_OUTPUT": str(folder / "output"),
            "GITHUB_STEP_SUMMARY": str(folder / "summary"),
        }
        env |= {key: text_of(value) for key, value in fill(self.spec["env"], context).items()}
        job = Job(name, folder, env)
        self.jobs.append(job)
        context |= {"runner": {"temp": env["RUNNER_TEMP"], "environment": "self-hosted"}}
        before = len(self.registry.requests())
        outputs = self._steps(job, spec["steps"], context)
        job.pushes = sum(r[0] not in ("GET", "HEAD") for r in self.registry.requests()[before:])
        print(f"===== {name} {context['matrix']}\n{job.log}")  # shown when a test fails
        assert "Traceback (most recent call last)" not in job.log
        return fill(spec.get("outputs", {}), context | {"steps": outputs})

    def _steps(self, job, steps, context):
        """Run the steps of a job or of an action, and return what `steps` then holds."""
        done = {}
        for step in steps:
            here = context | {"steps": done}
            if step.get("name") == "Install kmatrix":
                continue
            if not holds(step.get("if"), here, all_is_well=job.ok):
                continue
            (job.folder / "output").write_text("")
            if "run" in step:
                ok = self._shell(job, step, here)
                job.ok &= ok or step.get("continue-on-error", False)
            else:
                self._action(job, step["uses"], fill(step.get("with", {}), here), context)
            lines = (job.folder / "output").read_text().splitlines()
            done[step.get("id")] = {"outputs": dict(line.split("=", 1) for line in lines)}
        return done

    def _shell(self, job, step, context):
        """Run a `run` step, and return whether it succeeded."""
        assert "${{" not in step["run"] and "sudo" not in step["run"]
        own = {key: text_of(value) for key, value in fill(step.get("env", {}), context).items()}
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=job.folder / "work",
            env=job.env | own,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
            timeout=1800,
        )
        job.log += done.stdout
        return done.returncode == 0

    def _action(self, job, uses, given, context):
        """Run a local action, or do what another project's action would."""
        name = uses.partition("@")[0]
        if name.startswith("./"):
            action = yaml.safe_load((job.folder / "work" / name / "action.yml").read_text())
            inputs = {key: each["default"] for key, each in action["inputs"].items()}
            inputs |= {key: text_of(value) for key, value in given.items()}
            self._steps(job, action["runs"]["steps"], context | {"inputs": inputs})
        elif name == "actions/checkout":
            self.hub.check_out(job.folder / "work", self.branch, given.get("fetch-depth", 1))
        elif name in ("actions/upload-artifact", "actions/upload-pages-artifact"):
            self._upload(Path(given["path"]), given.get("name", "github-pages"))
        elif name == "actions/download-artifact":
            found = list(self.folder.glob("artifacts/*"))
            found = [f for f in found if fnmatchcase(f.name, given.get("name") or given["pattern"])]
            job.ok &= bool(found) or "pattern" in given
            for each in found:  # a single one gets no folder of its own
                shutil.copytree(each, Path(given["path"], each.name if found[1:] else ""))
        elif name == "actions/deploy-pages":
            job.ok &= self.artifact("github-pages/index.html").exists()
        else:
            assert name == "actions/setup-python", f"there is no stand-in for {name}"

    def _upload(self, folder, name):
        """Store an artifact. As on GitHub, it loses modes, links, empty folders and dotfiles."""
        assert not self.artifact(name).exists(), f"two jobs upload {name}"
        for path in folder.rglob("*"):
            relative = Path(name, path.relative_to(folder))
            assert not re.search(r'[":<>|*?]', str(relative)), relative
            if path.is_file() and not any(part.startswith(".") for part in relative.parts):
                self.artifact(relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, self.artifact(relative))


def trial(workflow, name):
    """Return the result of `kmatrix bump` that the job for one pin uploaded."""
    return json.loads(workflow.artifact(f"trial-{name}/result.json").read_text())
