"""Start Docker daemons that belong to the tests: Debian sid's, each with an empty disk."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kmatrix.host import apt
from tests.support import needs
from tests.support.servers import PORTS, debian_programs, running, wait_until


@contextlib.contextmanager
def current_docker(folder, *, containerd=True):
    """Start a daemon in a folder, and yield the environment variables that select it.

    Started again in the same folder, it has the same images. It has a network namespace of its own,
    since a daemon with no bridge deletes docker0. pasta connects that to the mirrors, and relay.py
    to this host's loopback on `PORTS`.
    """
    needs.DOCKER.require()
    if os.geteuid() != 0 or not Path("/dev/net/tun").exists():
        pytest.skip("a second Docker daemon needs root and /dev/net/tun")
    root = debian_programs(
        "docker", "sid", "docker.io", "containerd", "docker-cli", "docker-buildx"
    )
    (folder / "config").mkdir(exist_ok=True)
    settings = folder / "config" / "config.json"
    if not settings.exists():
        plugins = [f"{root}/usr/libexec/docker/cli-plugins"]
        settings.write_text(json.dumps({"cliPluginsExtraDirs": plugins}))
    features = {"features": {"containerd-snapshotter": containerd}}
    (folder / "daemon.json").write_text(json.dumps(features))
    env = {
        "PATH": f"{root}/usr/bin:{root}/usr/sbin:{os.environ['PATH']}",
        "DOCKER_HOST": f"unix://{folder}/docker.sock",
        "DOCKER_CONFIG": str(folder / "config"),
    }
    command = ["unshare", "--net", "--mount", root / "usr/sbin/dockerd", "--bridge=none"]
    command += ["--iptables=false", "--ip6tables=false", f"--host={env['DOCKER_HOST']}"]
    command += [f"--{k}={folder}/{k}" for k in ("data-root", "exec-root", "pidfile")]
    command += [f"--config-file={folder}/daemon.json"]
    full = os.environ | env

    def is_up():
        assert daemon.poll() is None, (folder / "dockerd.log").read_text()
        info = subprocess.run(["docker", "info"], env=full, capture_output=True, check=False)
        return info.returncode == 0

    with running(command, folder / "dockerd.log", env=full) as daemon:
        wait_until(is_up, "the second daemon")
        with _connected(daemon.pid, folder):
            yield env


@contextlib.contextmanager
def _connected(pid, folder):
    """Connect a process's network namespace to the mirrors and to this host's test servers."""
    pasta = debian_programs("passt", apt.host_suite() or "stable", "passt") / "usr/bin/pasta"
    # Passed as a descriptor, because pasta drops the right to open another process's namespace.
    with Path(f"/proc/{pid}/ns/net").open("rb") as namespace:
        command = [pasta, "--foreground", "--config-net", "--runas=0", "--no-map-gw", "-4"]
        command += ["--netns", f"/proc/self/fd/{namespace.fileno()}", "--no-netns-quit"]
        command += ["-t", "none", "-u", "none", "-U", "none", "-T", "none"]
        command += ["--pid", folder / "pasta.pid"]
        (folder / "pasta.pid").unlink(missing_ok=True)
        with running(command, folder / "pasta.log", pass_fds=[namespace.fileno()]):
            written = folder / "pasta.pid"
            wait_until(lambda: written.exists() and written.read_text(), "pasta")
            relay = [
                sys.executable,
                "-I",
                Path(__file__).with_name("relay.py"),
                pid,
                PORTS[0],
                PORTS[-1],
            ]
            log = folder / "relay.log"
            with running(relay, log):
                wait_until(lambda: "listening" in log.read_text(), "the relay")
                yield
