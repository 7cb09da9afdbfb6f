"""What images hold, and which bases they can stand on."""

import json
import subprocess
import uuid
import zipfile

from tests.support import docker
from tests.support.git import Repo
from tests.support.workspace import checks, tiny_source, write_files

NASTY = """a "b" 'c' $HOME ${X} $(touch /pwned) `id` \\n \\ # é"""


def test_a_debian_root_is_bootstrapped_and_recorded(first_build):
    workspace, ran = first_build
    image = ran.cell["tags"][0]
    assert ran.cell["bootstrapped"]
    assert docker.inspect(image)["Config"]["Labels"]["kmatrix.base.root"] == "bootstrapped"
    assert "trixie" in docker.shell(image, "cat /etc/os-release")
    assert docker.shell(image, "dpkg --audit; grep -rs :// /etc/apt/sources* || true") == ""
    assert docker.shell(image, "ls /var/lib/apt/lists") == ""
    assert not (workspace.folder / "matrix.lock").exists()  # it is a fact about this machine


def test_the_image_holds_the_library_and_nothing_of_the_host(workspace, base, index):
    index.add_wheel("inbase", "1.0")
    index.add_wheel("needed", "1.0")
    index.add_wheel("buildonly", "1.0")
    spy = (
        "python3 -c 'import buildonly'\n"
        "{ env; ls -R /run /kmatrix/job; } > tiny/seen.txt\n"
        "python3 -c 'import socket; print(socket.socket().connect_ex("
        f'("127.0.0.1", {index.port})))\''
        " > tiny/connect.txt\n"
    )
    pin = workspace.source("a", {"requires.txt": "needed", "extra.sh": spy})
    write_files(
        workspace.folder, {"docker/libraries/tiny/recipe.yaml": "+build_requires: buildonly"}
    )
    workspace.env["PIP_INDEX_URL"] = index.url
    mine = base | {
        "pip": ["inbase"],
        "env": {"FROM_BASE": NASTY},
        "run": ['echo "$FROM_BASE" >/ran'],
    }
    workspace.matrix({"clean": pin | {"env": {"FROM_PIN": NASTY}}}, {"b": mine})
    ran = workspace.build()
    image = ran.cell["tags"][0]
    assert ran.cell["status"] == "cpu-verified"
    assert "needed 1.0 was added" in checks(ran.cell)["identity"]["notes"]

    config = docker.inspect(image)["Config"]
    assert {f"FROM_BASE={NASTY}", f"FROM_PIN={NASTY}", "TINY_ARCHS=gfx942"} <= set(config["Env"])
    assert docker.shell(image, "find /pwned /kmatrix* /run -type f 2>/dev/null || true") == ""
    packages = docker.shell(image, "python -m pip freeze", "--user=12345").split()
    assert packages == ["inbase==1.0", "needed==1.0", "tiny==1.0"]
    assert (
        docker.shell(image, "python -c 'import tiny; print(tiny.scale(2))'", "--user=12345") == "4"
    )
    assert docker.shell(image, "cat /usr/local/lib/*/site-packages/tiny/connect.txt") != "0"

    saved = subprocess.check_output(["docker", "save", image])
    logs = "".join(path.read_text() for path in (workspace.folder / "store" / "logs").iterdir())
    for secret in (index.password, f"127.0.0.1:{index.port}"):
        assert secret.encode() not in saved
        assert secret not in json.dumps(workspace.lock)
    assert index.password not in logs + ran.err
    assert b"def write_wheel" not in saved  # the checkout
    assert workspace.lock["pip"]["b"]["packages"] == ["inbase==1.0"]


def test_labels_and_wheel_carry_upstreams_own_version(workspace, base, git_host):
    folder, url = git_host
    project = (
        '[build-system]\nrequires = ["setuptools>=70", "setuptools_scm>=8"]\n'
        'build-backend = "setuptools.build_meta"\n'
        '[project]\nname = "tiny"\ndynamic = ["version"]\n[tool.setuptools_scm]\n'
        '[tool.setuptools]\npackages = ["tiny"]\npackage-data = {tiny = ["*.so"]}\n'
    )
    repo = Repo(tiny_source(folder / "tiny", {"pyproject.toml": project}))
    repo.commit(tag="v0.1.7")
    repo.commit()
    commit = repo.commit()
    workspace.matrix({"scm": {"git": f"{url}/tiny", "commit": commit[:8]}}, {"b": base})
    cell = workspace.build("--wheel-dir", "out").cell

    version = f"0.1.8.dev2+g{commit[:9]}"
    (wheel,) = (workspace.folder / "out").iterdir()
    assert (wheel.name, str(wheel)) == (f"tiny-{version}-py3-none-any.whl", cell["wheel"])
    assert "tiny/libtiny.so" in zipfile.ZipFile(wheel).namelist()
    labels = docker.inspect("kmatrix:tiny-scm-b")["Config"]["Labels"]
    assert {
        "org.opencontainers.image.version": version,
        "org.opencontainers.image.revision": commit,
        "org.opencontainers.image.source": f"{url}/tiny",
        "org.opencontainers.image.base.name": base["image"],
        "kmatrix.pin": f"git+{url}/tiny@{commit}",
        "kmatrix.fingerprint": cell["fingerprint"],
        "kmatrix.archs": "gfx942",
    }.items() <= labels.items()
    assert labels["kmatrix.versions.python"].startswith("3.13.")
    assert "setuptools" not in docker.shell("kmatrix:tiny-scm-b", "python -m pip list")


def test_a_pin_replaces_the_copies_in_an_engines_image_pulled_by_digest(workspace, base, registry):
    site = "/usr/local/lib/python3.13/site-packages"
    name = docker.derive(
        f"{registry}/engine:latest",
        f"FROM {base['image']}\n"
        f"RUN mkdir -p {site}/tiny {site}/old_tiny-0.1.dist-info /checkout/tiny /app/tiny"
        f" && echo {uuid.uuid4()} > {site}/tiny/stale_jit.so && touch /checkout/tiny/__init__.py"
        " /app/tiny/__init__.py"
        f" && cd {site}/old_tiny-0.1.dist-info && echo tiny/__init__.py,, > RECORD"
        " && echo tiny > top_level.txt && printf 'Name: old-tiny\\nVersion: 0.1\\n' > METADATA"
        " && mkdir ../bundler-1.dist-info && cd ../bundler-1.dist-info"
        " && printf 'bundler\\ntiny\\n' > top_level.txt"
        " && printf 'Name: bundler\\nVersion: 1\\n' > METADATA"
        " && python3 -m pip uninstall -y pip && echo engine:x:1000:1000::/:/bin/sh >> /etc/passwd\n"
        'WORKDIR /app\nENV PYTHONPATH=/checkout\nUSER engine\nENTRYPOINT ["echo", "serving"]\n',
    )
    docker.docker("push", name)
    (pinned,) = docker.inspect(name)["RepoDigests"]
    docker.docker("rmi", name)
    workspace.matrix({"new": workspace.source("a")}, {"engine": base | {"image": name}})
    assert workspace.build("--locked").status == 2
    assert workspace.run("lock").status == 0
    assert workspace.lock["images"]["engine"]["digest"] == pinned.partition("@")[2]

    docker.derive(name, f"FROM {base['image']}\nRUN rm /usr/local/bin/python*\n")
    docker.docker("push", name)  # the tag moves on, and the lock does not
    docker.docker("rmi", name)
    assert workspace.build("--packages-only").status == 3
    cell = workspace.build("--locked").cell
    assert cell["status"] == "cpu-verified"
    assert {"old-tiny 0.1 was removed"} == set(checks(cell)["identity"]["notes"])
    image = "kmatrix:tiny-new-engine"
    assert docker.docker("run", "--rm", image) == "serving"
    script = f"whoami; python -c 'import tiny; print(tiny.__file__)'; ls {site}/tiny/*.so"
    assert docker.shell(image, script).split() == [
        "engine",
        f"{site}/tiny/__init__.py",
        f"{site}/tiny/libtiny.so",
    ]
    labels = docker.inspect(image)["Config"]["Labels"]
    assert labels["org.opencontainers.image.base.digest"] == pinned.partition("@")[2]

    workspace.matrix({"new": {"path": "sources/a"}}, {"engine": base | {"image": f"{name}-typo"}})
    ran = workspace.build()
    assert ran.status == 2
    assert "matrix.yaml:5: the registry has no image" in ran.cell["reason"]


def test_a_base_from_the_users_dockerfile_follows_what_its_stage_uses(workspace, base):
    dockerfile = (
        "ARG FROM\nFROM ${FROM} AS theirs\nARG WORD\nCOPY used.txt /\nRUN echo $WORD >> /used.txt\n"
        "FROM registry.invalid/never AS later\nCOPY other.txt /\n"
    )
    write_files(workspace.folder, {"Dockerfile": dockerfile, "used.txt": "1\n", "other.txt": ""})
    spec = {
        "path": "Dockerfile",
        "target": "theirs",
        "args": {"FROM": base["image"], "WORD": "3.10"},
    }
    theirs = {key: value for key, value in base.items() if key != "image"} | {"dockerfile": spec}
    workspace.matrix({"own": workspace.source("a")}, {"theirs": theirs})
    first = workspace.build("--packages-only").cell
    assert docker.shell(first["tags"][0], "cat /used.txt").split() == ["1", "3.10"]

    write_files(workspace.folder, {"other.txt": "edited", "Dockerfile": "+RUN false"})
    assert workspace.run("list", "--json").cell["status"] == "cpu-verified"
    write_files(workspace.folder, {"used.txt": "2\n"})
    assert workspace.run("list", "--json").cell["status"] == "unbuilt"


def test_the_wheel_that_suits_the_base_is_taken(workspace, base, index):
    source = tiny_source(
        workspace.folder / "source", {"tiny/ops.py": "+def scale(v): return v * 2"}
    )
    files = {str(p.relative_to(source)): p.read_text() for p in source.glob("tiny/*.*")}
    for python in ("cp312", "cp313", "cp314"):
        index.add_wheel("tiny", "2.0", files, tag=f"{python}-{python}-manylinux_2_28_x86_64")
    index.add_wheel("tiny", "3.0", files, tag="cp39-cp39-manylinux_2_28_x86_64")
    workspace.env["PIP_INDEX_URL"] = index.url
    workspace.matrix({"two": {"pypi": "tiny==2.0"}, "three": {"pypi": "tiny==3.0"}}, {"b": base})
    cells = workspace.build().cells
    assert cells["tiny-two-b"]["status"] == "cpu-verified"
    assert cells["tiny-two-b"]["wheel"].endswith("tiny-2.0-cp313-cp313-manylinux_2_28_x86_64.whl")
    assert "no wheel of tiny==3.0 suits Python 3.13" in cells["tiny-three-b"]["reason"]


def test_a_prebuild_gets_the_sources_own_requirements(workspace, base, index):
    index.add_wheel("dsl", "0.3")
    index.add_wheel("dsl", "0.4")
    changes = {
        "requirements.txt": "# pinned\n--pre\ndsl==0.3  # for this commit\n",
        "extra.sh": "echo $KMATRIX_PREBUILD $TINY_ARCHS $(pip freeze) > tiny/built.txt",
    }
    recipe = "docker/libraries/tiny/recipe.yaml"
    write_files(workspace.folder, {recipe: "+prebuild_requirements: requirements.txt"})
    workspace.env["PIP_INDEX_URL"] = index.url
    pin = workspace.source("a", changes) | {"prebuild": True}
    workspace.matrix({"pre": pin}, {"b": base | {"archs": ["gfx942", "gfx950"]}})
    cell = workspace.build().cell
    assert zipfile.ZipFile(cell["wheel"]).read("tiny/built.txt") == b"1 gfx942;gfx950 dsl==0.3\n"
    assert (
        docker.shell(cell["tags"][0], "pip freeze; echo ${TINY_ARCHS:-unset}") == "tiny==1.0\nunset"
    )
