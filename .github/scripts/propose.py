"""Keep one pull request or one issue for a pin, from what `kmatrix bump` left in a folder.

Usage: propose.py LIBRARY/PIN FOLDER. This holds a write token, so it needs only git and gh, and
takes nothing from the folder but text and the two files of the matrix.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FILES = ("matrix.yaml", "matrix.lock")
BOT, BOT_EMAIL = "github-actions[bot]", "41898282+github-actions[bot]@users.noreply.github.com"
# What gh says of settings that a new fork has.
SWITCHED_OFF = ("has disabled issues", "not permitted to create or approve pull requests")


class SwitchedOff(Exception):
    """The repository's settings forbid issues, or pull requests from workflows."""


def run(*command: str, stdin: str = "") -> str:
    """Run git or gh and return its output. Exit if it fails."""
    done = subprocess.run(command, input=stdin, text=True, capture_output=True, check=False)
    if done.returncode and any(words in done.stderr for words in SWITCHED_OFF):
        raise SwitchedOff(done.stderr.strip())
    if done.returncode:
        sys.exit(f"{' '.join(command[:3])} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def annotate(level: str, text: str) -> None:
    """Print a one-line annotation, which GitHub shows on the run's page."""
    print(f"::{level}::{' '.join(text.replace('%', '%25').split())}")


@dataclass(frozen=True)
class Threads:
    """The issue and the pull request that this script keeps for one pin."""

    pin: str

    @property
    def branch(self) -> str:
        return f"kmatrix/{self.pin}"

    @property
    def marker(self) -> str:
        """The hidden first line by which a later run finds them."""
        return f"<!-- kmatrix canary: {self.pin} -->"

    def find(self, kind: str) -> dict[str, Any] | None:
        """Return our open issue or pull request, if there is one.

        Its author must be a bot: anyone may quote the marker, or give a fork's branch our name.
        """
        which = ["--head", self.branch] if kind == "pr" else ["--limit", "1000"]
        listed = run("gh", kind, "list", "--state=open", *which, "--json=number,title,body,author")
        for thread in json.loads(listed):
            if thread["author"].get("is_bot") and thread["body"].startswith(self.marker):
                return thread
        return None

    def keep(self, kind: str, title: str, text: str) -> None:
        """Open the issue or pull request, or update it if its title or text has changed."""
        body = f"{self.marker}\n{text}".strip()
        content = (f"--title={title}", "--body-file=-")
        thread = self.find(kind)
        if not thread:
            base = os.environ["GITHUB_REF_NAME"]
            places = [f"--head={self.branch}", f"--base={base}"] if kind == "pr" else []
            print(run("gh", kind, "create", *content, *places, stdin=body))
        elif (thread["title"], thread["body"].strip()) != (title, body):
            print(run("gh", kind, "edit", str(thread["number"]), *content, stdin=body))

    def close(self, kind: str, reason: str) -> None:
        """Close the issue or pull request with a comment, if one is open."""
        try:
            thread = self.find(kind)
        except SwitchedOff:
            return
        if thread:
            run("gh", kind, "close", str(thread["number"]), f"--comment={reason}")

    def is_taken_over(self) -> bool:
        """Return whether someone has added a commit of their own to the open pull request."""
        if not self.find("pr"):
            return False
        run("git", "fetch", "--quiet", "origin", f"refs/heads/{self.branch}")
        return run("git", "log", "-1", "--format=%ae", "FETCH_HEAD") != BOT_EMAIL

    def push(self, folder: Path, title: str) -> None:
        """Commit the folder's matrix and lock, and force-push them to the pin's branch.

        Nothing is pushed if the branch has the same two files, since a push restarts its checks.
        """
        for name in FILES:
            shutil.copyfile(folder / name, name)
        run("git", "add", "--", *FILES)
        if run("git", "ls-remote", "origin", f"refs/heads/{self.branch}"):
            run("git", "fetch", "--quiet", "origin", f"refs/heads/{self.branch}")
            if not run("git", "diff", "--cached", "--name-only", "FETCH_HEAD", "--", *FILES):
                return
        identity = ("-c", f"user.name={BOT}", "-c", f"user.email={BOT_EMAIL}")
        run("git", *identity, "commit", "--quiet", "--file=-", stdin=title)
        run("git", "push", "--quiet", "--force", "origin", f"HEAD:refs/heads/{self.branch}")


def act(threads: Threads, folder: Path, outcome: str, title: str, body: str) -> None:
    """Bring the pin's issue and pull request into line with the outcome of `kmatrix bump`."""
    run("gh", "auth", "setup-git")
    if threads.is_taken_over():
        annotate("notice", f"{threads.branch} has someone's commits, so it is left alone")
    elif outcome == "moved":
        threads.push(folder, title)
        threads.close("issue", "The newest upstream holds now.")
        threads.keep("pr", title, body)
    elif outcome == "failed":
        threads.keep("issue", title, body)
        threads.close("pr", "A newer upstream fails. Its issue names the newest commit that holds.")
    elif outcome == "current":
        for kind in ("pr", "issue"):
            threads.close(kind, "The pin is current.")
    else:
        annotate("warning", f"{threads.pin} is {outcome}, so nothing is proposed: {title}")


def main(pin: str, folder: Path) -> int:
    """Read the result in the folder, act on it, and return the exit status."""
    try:
        result = json.loads((folder / "result.json").read_text())
    except (OSError, ValueError):
        result = {"error": {"message": "it left no result"}}
    if "error" in result:
        annotate("error", f"{pin} was not tried: {result['error']['message']}")
        return 1
    body = (folder / "body.md").read_text()
    with Path(os.environ["GITHUB_STEP_SUMMARY"]).open("a") as summary:
        summary.write(body)
    try:
        act(Threads(pin), folder, result["outcome"], result["title"], body)
    except SwitchedOff as error:
        annotate("warning", f"{result['title']}: see this job's summary ({error})")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
