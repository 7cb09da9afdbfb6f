"""Run the docker command, as a user would to check our work."""

import json
import os
import subprocess
import time

from tests.support import needs
from tests.support.workspace import ROOT


def docker(*arguments, env=None, check=True, **options):
    """Run docker and return its output. With `check`, it must succeed."""
    needs.DOCKER.require()
    variables = os.environ | (env or {})
    done = subprocess.run(
        ["docker", *map(str, arguments)],
        env=variables,
        cwd=ROOT,
        text=True,
        capture_output=True,
        check=False,
        timeout=1800,
        **options,
    )
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def inspect(name, env=None):
    """Return what `docker image inspect` says of an image, or None if there is no such image."""
    found = json.loads(docker("image", "inspect", name, env=env, check=False) or "[]")
    return found[0] if found else None


def shell(image, script, *flags):
    """Run a script in an image with no network, and return its output."""
    return docker("run", "--rm", "--network=none", *flags, "--entrypoint=sh", image, "-ec", script)


def tags():
    """Return every NAME:TAG that the daemon has."""
    return set(docker("images", "--format={{.Repository}}:{{.Tag}}").split())


def derive(tag, instructions):
    """Build a local image from Dockerfile text, with the legacy builder that every client has."""
    docker(
        "build",
        "--quiet",
        "--force-rm",
        f"--tag={tag}",
        "-",
        input=instructions,
        env={"DOCKER_BUILDKIT": "0"},
    )
    return tag


def events_during(work):
    """Call `work`. Return its result, and the daemon's events while it ran."""
    started = time.time()
    result = work()
    window = [f"--since={started:.6f}", f"--until={time.time():.6f}"]
    return result, docker("events", *window, "--format={{.Type}}:{{.Action}}").split()
