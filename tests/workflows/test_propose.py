"""One pull request or one issue for each pin, whatever the nights bring."""

import json
import os
import subprocess
import sys
from itertools import count

import pytest

from tests.support.github.hub import Hub
from tests.support.workspace import ROOT, write_files

pytestmark = pytest.mark.heavy

BRANCH = "kmatrix/tiny/p"


@pytest.fixture
def hub(tmp_path):
    hub = Hub(tmp_path / "hub")
    hub.repo.commit({"matrix.yaml": "v0", "matrix.lock": "v0"})
    return hub


@pytest.fixture
def night(hub, tmp_path):
    numbers = count()

    def run(outcome, version="v1", pin="tiny/p", result=None):
        folder = tmp_path / str(next(numbers))
        hub.check_out(folder / "work")
        result = result or json.dumps({"outcome": outcome, "title": f"--to $(false) {version}"})
        files = {"result.json": result, "body.md": f"about {version}\n", "extra": ""}
        write_files(folder / "trial", files | {"matrix.yaml": version, "matrix.lock": version})
        env = {
            "GH_TOKEN": "t",
            "GITHUB_REF_NAME": "main",
            "GITHUB_STEP_SUMMARY": f"{folder}/summary",
        }
        command = [sys.executable, ROOT / ".github/scripts/propose.py", pin, folder / "trial"]
        options = {"cwd": folder / "work", "env": os.environ | hub.env() | env, "text": True}
        done = subprocess.run(command, capture_output=True, check=False, **options)
        assert not done.stderr
        return done

    return run


def test_a_thread_is_opened_kept_up_to_date_and_closed(hub, night):
    night("moved")
    pushed = hub.repo.git("rev-parse", BRANCH)
    assert hub.repo.git("ls-tree", "--name-only", BRANCH).split() == ["matrix.lock", "matrix.yaml"]
    hub.repo.commit({"README.md": "main moves on"})
    night("moved")
    assert hub.repo.git("rev-parse", BRANCH) == pushed
    night("moved", "v2")
    assert hub.repo.git("show", f"{BRANCH}:matrix.yaml") == "v2"
    assert [thread["title"] for thread in hub.open()] == ["--to $(false) v2"]
    for outcome, version in (("failed", "v3"), ("failed", "v4"), ("untested", "v5")):
        night(outcome, version)
        assert [thread["kind"] for thread in hub.open()] == ["issue"]
    night("moved", "v6")
    night("current")
    assert not hub.open()
    assert ", ".join(hub.state["writes"]) == (
        "pr create, pr edit, issue create, pr close, issue edit, issue close, pr create, pr close"
    )


def test_other_pins_threads_and_peoples_work_are_left_alone(hub, night):
    night("failed", pin="tiny/p2")
    theirs = hub.open()[0] | {"number": 2, "author": {"is_bot": False}}
    theirs["body"] = theirs["body"].replace("p2", "p")
    hub.save({"threads": [*hub.open(), theirs], "writes": []})
    night("moved")
    hub.repo.git("checkout", "--quiet", BRANCH)
    mended = hub.repo.commit({"fix.patch": ""})
    hub.repo.git("checkout", "--quiet", "main")
    assert "left alone" in night("moved", "v2").stdout
    assert hub.repo.git("rev-parse", BRANCH) == mended
    assert (len(hub.open()), hub.state["writes"]) == (3, ["pr create"])


@pytest.mark.parametrize("outcome", ["moved", "failed"])
def test_a_new_fork_gets_a_warning_and_the_summary(hub, night, outcome, tmp_path):
    hub.save(hub.state | {"is_fork": True})
    done = night(outcome)
    assert done.returncode == 0 and done.stdout.startswith("::warning::")
    assert (tmp_path / "0" / "summary").read_text() == "about v1\n"


@pytest.mark.parametrize("result", ["{", json.dumps({"error": {"message": "down\n::notice::x"}})])
def test_a_trial_with_no_outcome_fails_the_job(hub, night, result):
    done = night(None, result=result)
    (line,) = done.stdout.splitlines()
    assert done.returncode == 1 and line.startswith("::error::tiny/p was not tried")
    assert not hub.state["writes"]
