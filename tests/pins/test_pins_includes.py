"""A file that a build file runs, sources or includes is read, whatever its name."""

import pytest

from kmatrix import pins
from tests.support.git import Repo
from tests.support.pinned import BASE, here
from tests.support.workspace import write_files

AITER = "https://github.com/ROCm/aiter"
CLONE, CLONE_REF = f"git clone -b v1 {AITER}\n", f"git clone -b $REF {AITER}\n"
REQUIREMENT = f"aiter @ git+{AITER}@v1\n"
FETCH = f"FetchContent_Declare(a GIT_REPOSITORY {AITER} GIT_TAG ${{REF}})\n"
IMAGE = f"FROM a\nRUN {CLONE}"

# In each tree, the last file holds the only pin.
TREES = [
    *({"get": f"#!/bin/{shell}\n{CLONE}"} for shell in ("dash", "ash", "zsh", "busybox sh")),
    *(
        {"Dockerfile": f"FROM a\nRUN {command}\n", "install": CLONE}
        for command in (
            *("bash ./install", "sudo sh -euo pipefail install", "./install", ". /src/install"),
            *("sh < install", "cat install | bash -s", '["/bin/ash", "install"]'),
        )
    ),
    {"Dockerfile": "FROM a\nCOPY x/get.txt /go\nRUN sh /go\n", "x/get.txt": CLONE},
    {"Dockerfile": "FROM a\nCOPY get /usr/bin/\nRUN get\n", "get": CLONE},
    {"get.sh": CLONE_REF, "Dockerfile": "FROM a\nARG REF=v1\nRUN ./get.sh\n"},
    {"a.sh": f". ./versions.sh\n{CLONE_REF}", "versions.sh": "REF=v1\n"},
    {"a.sh": f". ./one\n{CLONE_REF}", "one": ". ./one; source two.cfg", "two.cfg": "REF=v1\n"},
    {"x/a.sh": f'. "$(dirname $0)/v"\n{CLONE_REF}', "v": "REF=v9\n", "x/v": "REF=v1\n"},
    {"a.sh": "cd y && sh get", "x/get": CLONE.replace("v1", "v9"), "y/get": CLONE},
    {"retry.sh": "eval $(join)\n", "a.sh": f"./retry.sh {CLONE}"},
    *(
        {"requirements.txt": f"{flag}x/one\n", "x/one": "-r ../two.txt\n", "two.txt": REQUIREMENT}
        for flag in ("-r ", "-c", "--requirement=", "--constraint ")
    ),
    {"Dockerfile": "FROM a\nARG G=rocm\nRUN pip install -r${G}.txt\n", "rocm.txt": REQUIREMENT},
    {"a.sh": "uv pip install -r /tmp/rocm.txt", "rocm.txt": REQUIREMENT},
    {"a.sh": "PIP_CONSTRAINT=rocm.txt pip install .", "rocm.txt": REQUIREMENT},
    {"pyproject.toml": 'dependencies = {file = ["rocm.txt"]}\n', "rocm.txt": REQUIREMENT},
    {"CMakeLists.txt": f"include(${{HERE}}/v.txt)\n{FETCH}", "v.txt": "set(REF v1)\n"},
    {"x/CMakeLists.txt": FETCH, "CMakeLists.txt": "set(REF v1)\nadd_subdirectory(x)\n"},
    {"a.sh": "docker build -f rocm.image .", "rocm.image": IMAGE},
    {"a.hcl": 'target "a" {\n dockerfile = "rocm.image"\n}\n', "rocm.image": IMAGE},
    {"Dockerfile": f"# escape=`\nFROM a\nRUN git clone `\n -b v1 `\n {AITER}\n"},
]


def scan(root, files):
    write_files(root, files)
    found = pins.scan(root, pins.libraries())
    return [(pin.ref, pin.file) for pin in found.pins], [each.file for each in found.unread]


@pytest.mark.parametrize("files", TREES, ids=lambda files: next(iter(files.values()))[:50])
def test_a_pin_is_found_in_a_file_that_another_uses(tmp_path, files):
    assert scan(tmp_path, files) == ([("v1", list(files)[-1])], [])


def test_a_file_that_is_only_mentioned_or_is_no_shell_script_is_not_read(tmp_path):
    files = {"notes": CLONE, "tool": f"#!/usr/bin/python\n{CLONE}", "program": f"ELF..\0{CLONE}"}
    assert scan(tmp_path, files | {"a.sh": "wc ./notes; ./tool; ./program; notes"}) == ([], [])


def test_a_sourced_file_is_read_although_git_ignores_it(tmp_path):
    Repo(tmp_path).commit({".gitignore": "local\n", "a.sh": f". ./local\n{CLONE_REF}"})
    assert scan(tmp_path, {"local": "REF=v1\n"}) == ([("v1", "local")], [])


@pytest.mark.parametrize("name", ["../outside", "link", "broken"])
def test_a_sourced_file_that_cannot_be_read_is_named(tmp_path, name):
    write_files(tmp_path, {"outside": "REF=v1\n", "e/broken": 'A="one\nREF=v1\n'})
    (tmp_path / "e/link").symlink_to("../outside")
    assert scan(tmp_path / "e", {"a.sh": f". {name}\n{CLONE_REF}"}) == ([], [name])
    assert scan(tmp_path / "e", {"a.sh": f". {name}\n"}) == ([], [])


def test_sync_writes_to_a_sourced_file(workspace):
    workspace.matrix({"p": {"git": AITER, "ref": "v2"}}, {"b": BASE}, library="aiter")
    write_files(workspace.folder, {"e/a.sh": f". ./v\n{CLONE_REF}", "e/v": "REF=v1\n"})
    assert here(workspace, "pins", "sync", "e").status == 0
    assert (workspace.folder / "e/v").read_text() == "REF=v2\n"


@pytest.mark.parametrize("name", ["e", "engine", "tiny/p"])
def test_a_folder_is_scanned_in_place_under_any_name(workspace, name):
    write_files(workspace.folder, {"e/Dockerfile": IMAGE, "other": IMAGE.replace("v1", "v2")})
    (workspace.folder / "e/Dockerfile.rocm").symlink_to("../other")
    workspace.matrix({"p": {"path": "e"}}, {"b": BASE}, engines={"engine": {"path": "e"}})
    ran = here(workspace, "pins", "scan", name, "--json")
    assert (ran.status, [each["file"] for each in ran.json["unread"]]) == (2, ["Dockerfile.rocm"])
