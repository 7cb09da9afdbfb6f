"""`build --builder` on a remote BuildKit, and `list --format bake` through buildx bake."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from kmatrix.daemon import Build, Daemon
from kmatrix.images.buildx import BuildxBuilder
from tests.support import daemons, docker
from tests.support.builders import buildkit_socket

# Without this, a base that has gone from the daemon would be looked for in a public registry.
MIRRORS_ONLY = {"KMATRIX_PACKAGES_ONLY": "1"}


@pytest.fixture(scope="module")
def other():
    """An empty daemon, whose client has buildx."""
    with (
        tempfile.TemporaryDirectory(prefix="kmx") as name,
        daemons.current_docker(Path(name)) as env,
    ):
        yield Path(name), env


@pytest.fixture(scope="module")
def client(other, secure):
    """That client on this machine's daemon, logged in, with the builder `far`."""
    folder, env = other
    ours = secure.login({name: env[name] for name in ("PATH", "DOCKER_CONFIG")})
    address = f"unix://{folder}/buildkit.sock"
    docker.docker("buildx", "create", "--name=far", "--driver=remote", address, env=ours)
    return ours


def test_a_builder_that_the_user_has_selected_is_not_taken_for_the_daemons(
    base, client, log, tmp_path, monkeypatch
):
    settings = shutil.copytree(client["DOCKER_CONFIG"], tmp_path / "settings") / "config.json"
    aliases = {"aliases": {"builder": "buildx"}}  # what `docker buildx install` writes
    settings.write_text(json.dumps(json.loads(settings.read_text()) | aliases))
    for name, value in (client | {"DOCKER_CONFIG": str(settings.parent)}).items():
        monkeypatch.setenv(name, value)
    docker.docker("buildx", "use", "far")
    (tmp_path / "Dockerfile").write_text(f"FROM {base['image']}\nLABEL selected=no\n")
    Build(tmp_path, Daemon.connect().cpu, tag="kmatrix-test:selected").run(log)
    assert docker.inspect("kmatrix-test:selected")["Config"]["Labels"]["selected"] == "no"


@pytest.fixture
def far(other):
    folder, env = other
    with contextlib.ExitStack() as stack:
        stack.enter_context(buildkit_socket(folder / "buildkit.sock", env))
        yield stack


def test_wheels_compile_on_the_builder_from_a_base_that_only_the_daemon_had(
    workspace, base, client, far, secure, other
):
    workspace.env |= client
    threads = {"extra.sh": 'echo "THREADS = $KMATRIX_JOBS" >> tiny/__init__.py\n'}
    pins = {
        "good": workspace.source("good", threads),
        "bad": workspace.source("bad", {"native.c": "#error on purpose\n"}),
    }
    workspace.matrix(pins, {"b": base}, repository=f"{secure.address}/kernels")
    ran = workspace.build("--builder", "far", "--packages-only")
    good, bad = ran.cells["tiny-good-b"], ran.cells["tiny-bad-b"]
    assert (ran.status, good["status"], bad["status"]) == (1, "cpu-verified", "failed")
    assert "on purpose" in ran.err
    assert int(docker.shell(good["tags"][0], "python3 -c 'import tiny; print(tiny.THREADS)'")) >= 1
    assert "wheel.sh" in docker.docker("buildx", "du", "--verbose", env=other[1])

    # The registry got the base once, and nothing that has not been checked.
    written = [
        path for verb, path, _ in secure.requests() if verb == "PUT" and "/manifests/" in path
    ]
    assert len(written) == 1 and "/manifests/parent-" in written[0]
    assert not [tag for tag in docker.tags() if tag.startswith(secure.address)]
    workspace.matrix(
        {"next": workspace.source("next", {"native.c": "#error again\n"})},
        {"b": base},
        repository=f"{secure.address}/kernels",
    )
    before = len(secure.requests())
    assert "again" in workspace.build("--builder", "far", "--packages-only").cell["reason"]
    assert {verb for verb, _, _ in secure.requests()[before:]} <= {"GET", "HEAD"}


def test_a_builder_that_cannot_be_used_is_no_verdict_on_a_cell(
    workspace, base, client, secure, monkeypatch
):
    workspace.env |= client
    workspace.matrix({"a": workspace.source("a")}, {"b": base})
    for builder, flags, status, said in [
        ("typo", [], 2, "there is no builder 'typo'"),
        ("far", [], 2, "gets its bases through a registry"),
        ("far", ["--repository", f"{secure.address}/kernels"], 3, "'far' cannot be reached"),
    ]:
        ran = workspace.build("--packages-only", "--builder", builder, *flags)
        assert ran.status == status and said in ran.err
    assert workspace.run("list", "--json").cell["status"] == "unbuilt"
    for name, value in client.items():
        monkeypatch.setenv(name, value)
    assert BuildxBuilder.find("default", None, 1) is None


def bake(workspace, *arguments):
    listed = workspace.run("list", "--format", "bake")
    assert listed.status == 0
    (workspace.folder / "docker-bake.json").write_text(listed.out)
    command = ["docker", "buildx", "bake", "--progress=plain", *arguments]
    env = os.environ | workspace.env
    done = subprocess.run(
        command, cwd=workspace.folder, env=env, capture_output=True, text=True, check=False
    )
    return listed, done


def test_bake_builds_images_that_pass_the_checks(workspace, base, client, index):
    index.add_wheel("for_the_base", "1.0")
    index.add_wheel("for_the_pin", "1.0")
    index.add_wheel("for_the_wheel", "2.0")
    workspace.env |= client | {"PIP_INDEX_URL": index.url, "KMATRIX_NETWORK": "host"} | MIRRORS_ONLY
    text = '${x} %{y} "z"'
    extended = base | {"pip": ["for-the-base"], "env": {"A": text}, "run": ['echo "$A" > /a']}
    source = workspace.source(
        f"one {text}",
        {"requires.txt": "for-the-wheel>=2\n", "extra.sh": "cp /proc/net/dev tiny/links\n"},
    )
    pins = {"1.0": source | {"pip": ["for-the-pin"]}}
    workspace.matrix(pins, {"b": extended})
    assert workspace.run("lock").status == 0
    listed, done = bake(workspace, "--allow=network.host")
    assert done.returncode == 0, done.stderr
    assert index.password not in listed.out + done.stderr
    (tag,) = json.loads(listed.out)["target"]["tiny-1_0-b"]["tags"]
    script = "python3 -c 'import tiny, for_the_base, for_the_pin, for_the_wheel'; cat /a"
    assert docker.shell(tag, script) == text
    assert text in docker.inspect(tag)["Config"]["Labels"]["kmatrix.pin"]
    if not docker.docker("version", "--format={{.Server.Version}}").startswith("20."):
        links = docker.shell(tag, "cat $(python3 -c 'import tiny; print(*tiny.__path__)')/links")
        assert "lo:" in links and "eth" not in links
    cell = workspace.run("verify", "--json").cell
    assert (cell["status"], tag in cell["tags"]) == ("cpu-verified", True)


def test_bake_takes_the_wheel_that_suits_and_needs_no_flag(workspace, base, client, index):
    for tag in ("py3-none-any", "cp27-cp27mu-linux_x86_64", "py3-none-win_amd64"):
        index.add_wheel("tiny", "7.0", {"tiny/__init__.py": f"TAG = {tag!r}"}, tag=tag)
    workspace.env |= client | {"PIP_INDEX_URL": index.url} | MIRRORS_ONLY
    pins = {
        "pypi": {"pypi": "tiny==7.0"},
        "warm": workspace.source("a") | {"warm": {"cache": "sources"}},
    }
    workspace.matrix(pins, {"b": base})
    listed, done = bake(workspace)
    assert done.returncode == 0, done.stderr
    assert "tiny-warm-b is left out" in listed.err
    assert not (workspace.folder / "matrix.lock").exists()
    (tag,) = json.loads(listed.out)["target"]["tiny-pypi-b"]["tags"]
    assert docker.shell(tag, "python3 -c 'import tiny; print(tiny.TAG)'") == "py3-none-any"


@pytest.mark.slow
def test_a_root_in_a_registry_bakes_on_a_remote_builder(workspace, base, client, far, secure):
    docker.derive(root := f"{secure.address}/root:1", f"FROM {base['image']}\nUSER 1234\n")
    docker.docker("push", root, env=client)
    docker.docker("rmi", root)
    workspace.env |= client | {"KMATRIX_NETWORK": "host"}
    extended = base | {"image": root, "env": {"A": "b"}, "run": ["echo $A > /a"]}
    workspace.matrix({"a": workspace.source("a")}, {"b": extended})
    assert workspace.run("lock").status == 0
    listed, done = bake(workspace, "--builder=far", "--allow=network.host")
    assert done.returncode == 0, done.stderr
    (tag,) = json.loads(listed.out)["target"]["tiny-a-b"]["tags"]
    assert docker.shell(tag, "python3 -c 'import tiny'; id -u; cat /a").split() == ["1234", "b"]

    workspace.env["DOCKER_HOST"] = "unix:///nonexistent/docker.sock"
    assert workspace.run("list", "--format=bake").json["target"]["tiny-a-b"]["tags"] == [tag]
