"""Root images: their names, and what a stage of the user's Dockerfile depends on."""

import subprocess

import pytest

from kmatrix.errors import InputError
from kmatrix.images.build_arguments import expand
from kmatrix.images.origin import debian_suite, repository
from kmatrix.images.user_dockerfile import UserDockerfile
from kmatrix.matrix.schema import Base
from kmatrix.store import Store
from tests.support.workspace import write_files

DOCKERFILE = """\
ARG ROOT=example.com/root:1
FROM ${ROOT} AS Tools
RUN <<END
FROM not/an/image
END
FROM unused/image AS unused
COPY unused.txt /
from --platform=linux/amd64 \\
    example.com/final AS base
COPY --from=tools /a /a
COPY --chown=1 ["with space.txt", "./conf/", "/etc/"]
RUN --mount=type=bind,source=mounted,target=/m --mount=type=cache,target=/c true
"""


@pytest.mark.parametrize(
    ("image", "name", "suite"),
    [
        ("debian:forky-slim", "debian", "forky"),
        ("docker.io/library/debian:13.1-slim", "docker.io/library/debian", "trixie"),
        ("debian", "debian", "stable"),
        ("localhost:5000/debian:trixie", "localhost:5000/debian", None),
        ("localhost:5000/a@sha256:00", "localhost:5000/a", None),
    ],
)
def test_an_images_name(image, name, suite):
    assert (repository(image), debian_suite(image)) == (name, suite)


def stage(folder, **spec):
    base = {"platform": "rocm", "archs": "gfx942", "dockerfile": {"path": "Dockerfile", **spec}}
    store = Store(folder / "store")
    return UserDockerfile.read(Base.model_validate(base), folder, "matrix.yaml:3", store)


@pytest.mark.parametrize(
    ("name", "counts"),
    [("with space.txt", True), ("conf/a/b", True), ("mounted", True), ("unused.txt", False)],
)
def test_a_stage_depends_on_what_it_copies(tmp_path, name, counts):
    write_files(tmp_path, {"Dockerfile": DOCKERFILE, name: "1"})
    before = stage(tmp_path).key
    write_files(tmp_path, {name: "2"})
    assert (stage(tmp_path).key != before) == counts


def test_a_stage_depends_on_what_its_parents_onbuild_copies(tmp_path):
    write_files(tmp_path, {"Dockerfile": "FROM a AS p\nONBUILD COPY v /\nFROM p\n", "v": "1"})
    assert list(stage(tmp_path).context.snapshot.files) == ["v"]


@pytest.mark.parametrize("value", ["a-b-a.1", "", None])
@pytest.mark.parametrize("operator", [":-", "-", ":+", "+", "#", "##", "%", "%%", "/", "//"])
def test_an_images_name_is_expanded_as_a_shell_would(operator, value):
    values = {"OTHER": "b"} | ({} if value is None else {"V": value})
    words = ["a/x", "-?/"] if "/" in operator else ["a", "*-", "-*", "?", "x${OTHER}", "$OTHER"]
    names = [f"i:${{V{operator}{word}}}.${{OTHER}}" for word in words]
    script = "; ".join(f'echo "{name}"' for name in names)
    by_bash = subprocess.check_output(["/bin/bash", "-c", script], env=values, text=True)
    assert [expand(name, values) for name in names] == by_bash.splitlines()


def test_a_stage_needs_only_its_own_images(tmp_path):
    write_files(tmp_path, {"Dockerfile": DOCKERFILE})
    assert stage(tmp_path).images == ("example.com/final", "example.com/root:1")
    assert stage(tmp_path, target="tools", args={"ROOT": "mine"}).images == ("mine",)
    with pytest.raises(InputError, match=r"(?s)matrix\.yaml:3.*did you mean 'base'"):
        stage(tmp_path, target="bse")


@pytest.mark.parametrize("header", ["", "ARG TARGETARCH"])
def test_a_stage_may_be_chosen_by_the_cpu(tmp_path, header):
    stages = "FROM x86 AS on-amd64\nFROM arm AS on-arm64\nFROM on-${TARGETARCH}\n"
    write_files(tmp_path, {"Dockerfile": f"{header}\n{stages}"})
    assert stage(tmp_path).images == ("x86",)
