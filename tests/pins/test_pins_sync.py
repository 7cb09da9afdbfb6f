"""`kmatrix pins sync`: which copies it changes, which it refuses, and that nothing else moves."""

import json
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.cli import main
from tests.support.workspace import ROOT, write_files

AITER = "https://github.com/ROCm/aiter"
OLD, NEW = "0123456789abcdef0123456789abcdef01234567", "fedcba9876543210fedcba9876543210fedcba98"
CHECKOUT = f"FROM a\nARG R=%s\nRUN git clone {AITER} && cd aiter && git checkout $R\n"
BRANCH = f"R=%s\ngit clone --branch $R {AITER}.git\n"


def matrix(folder, pins, lock=None, **more):
    """Write a matrix with these pins of AITER, and `lock` as the entry of `p`. Return its path."""
    base = {"platform": "rocm", "image": "a", "archs": ["gfx942"]}
    content = {"version": 1, "bases": {"b": base}, **more}
    content["libraries"] = {"aiter": {"git": AITER, "pins": pins}}
    (folder / "matrix.yaml").write_text(yaml.safe_dump(content))
    if lock:
        entry = lock | {"spec": {"git": AITER, **pins["p"]}}
        (folder / "matrix.lock").write_text(json.dumps({"version": 1, "sources": {"p": entry}}))
    return str(folder / "matrix.yaml")


@pytest.fixture
def sync(tmp_path, capsys):
    """Return a function that syncs some files, and returns the status, the files and the output."""

    def run(files, pin, *flags, lock=None, pins=None, **more):
        write_files(tmp_path / "engine", files)
        file = matrix(tmp_path, pins or {"p": pin}, lock, **more)
        status = main(["pins", "sync", str(tmp_path / "engine"), "-f", file, *flags])
        after = {name: (tmp_path / "engine" / name).read_text() for name in files}
        return status, after, "".join(capsys.readouterr())

    return run


def test_check_tells_and_sync_mends_all_but_another_gpus_pin(sync):
    files = {f"Dockerfile.{name}": CHECKOUT % OLD for name in ("a", "gfx1250")}
    files["Dockerfile.short"] = CHECKOUT % NEW[:7]
    status, after, said = sync(files, {"commit": NEW}, "--check")
    assert (status, after) == (1, files)
    assert f"Dockerfile.a:2: {OLD} should be {NEW}" in said
    status, after, said = sync(files, {"commit": NEW})
    assert (status, after) == (0, files | {"Dockerfile.a": CHECKOUT % NEW})
    assert "Dockerfile.gfx1250:2 is left alone: it is for gfx1250" in said
    assert sync(after, {"commit": NEW}, "--check")[0] == 0


@pytest.mark.parametrize(
    ("name", "text", "pin", "reason"),
    [
        ("a.sh", BRANCH % "v1", {"commit": NEW}, "`git clone --branch` takes a tag"),
        ("a.sh", BRANCH % "v1" + "cd aiter; git checkout $R", {"commit": NEW}, "--branch"),
        (
            "a.sh",
            f"git clone --depth 1 {AITER}; cd aiter; git checkout v1",
            {"commit": NEW},
            "a shallow clone",
        ),
        (
            "a.cmake",
            f"FetchContent_Declare(a GIT_REPOSITORY {AITER} GIT_TAG v1 GIT_SHALLOW TRUE)",
            {"commit": NEW},
            "`GIT_SHALLOW`",
        ),
        (
            "a.cmake",
            f"FetchContent_Declare(a URL {AITER}/archive/v1.tar.gz URL_HASH SHA256=0)",
            {"ref": "v2"},
            "`URL_HASH` would have to change",
        ),
        ("a.sh", f"git fetch {AITER} v1; git checkout FETCH_HEAD", {"commit": NEW[:7]}, "full SHA"),
        ("a.sh", f"V=1.0; git clone -b v$V {AITER}", {"ref": "main"}, "does not fit"),
        ("a.sh", BRANCH.replace("ROCm", "fork") % "v1", {"ref": "v2"}, "it fetches fork/aiter"),
        ("a.sh", BRANCH % "v1", {"ref": "v2;reboot"}, "would need quoting"),
        ("a.sh", BRANCH % "main", {"pypi": "amd-aiter==1"}, "it takes a git ref"),
    ],
)
def test_a_copy_that_could_not_use_our_pin_stops_every_edit(sync, name, text, pin, reason):
    files = {name: text, "Dockerfile": CHECKOUT % OLD}
    status, after, said = sync(files, pin)
    assert (status, after) == (2, files)
    assert f"{name}:1: " in said and reason in said
    assert sync(files, pin, "--check")[0] == 1


def test_a_clone_by_name_with_a_fallback_takes_a_sha(sync):
    text = f"R=%s\ngit clone -b $R {AITER} || {{ git clone {AITER}; git -C aiter checkout $R; }}"
    assert sync({"a.sh": text % "v1"}, {"commit": NEW})[:2] == (0, {"a.sh": text % NEW})


@pytest.mark.parametrize(
    ("pin", "lock", "before", "after"),
    [
        ({"ref": "v2"}, None, [OLD, "v1"], ["v2", "v2"]),
        ({"ref": "v2"}, {"commit": NEW, "tag": True}, [NEW, NEW[:8]], [NEW, NEW[:8]]),
        ({"ref": "v2"}, {"commit": NEW, "tag": True}, [NEW, "v1"], ["v2", "v2"]),
        ({"ref": "main"}, {"commit": NEW, "tag": False}, [OLD, "main"], [NEW, NEW]),
        ({"commit": NEW[:7]}, {"commit": NEW}, [OLD, NEW[:9]], [NEW, NEW[:9]]),
    ],
)
def test_a_tag_is_written_as_a_tag_and_the_rest_as_the_locked_commit(
    sync, pin, lock, before, after
):
    def files(refs):
        return {f"Dockerfile.{n}": CHECKOUT % ref for n, ref in enumerate(refs)}

    assert sync(files(before), pin, lock=lock)[:2] == (0, files(after))


def test_a_release_moves_with_its_tag_and_a_commit_is_no_release(sync):
    def files(version):
        wanted = f"amd_aiter=={version}+rocm7 ; python_version > '3'\n"
        return {"requirements.txt": wanted, "a.sh": BRANCH % f"v{version}"}

    assert sync(files("1.0"), {"pypi": "amd-aiter==1.1"})[:2] == (0, files("1.1"))
    assert sync(files("1.0"), {"ref": "v1.2"})[:2] == (0, files("1.2"))
    status, _, said = sync(files("1.0") | {"a.sh": ""}, {"commit": NEW})
    assert status == 2 and "it takes a release of amd-aiter" in said


def test_a_conditional_override_stays(sync):
    text = f'R=%s\nif [ -n "$NIGHTLY" ]; then R=main; fi\ngit clone -b $R {AITER}'
    assert sync({"a.sh": text % "v1"}, {"ref": "v2"})[:2] == (0, {"a.sh": text % "v2"})


def test_of_several_pins_the_engines_own_is_taken(sync):
    files = {"a.sh": BRANCH % "v0", "pyproject.toml": '[project]\nname = "motor"\n'}
    pins = {"one": {"ref": "v1"}, "two": {"ref": "v2"}}
    status, _, said = sync(files, None, pins=pins)
    assert status == 2 and "choose with --pin: aiter/one, aiter/two" in said
    assert sync(files, None, "--pin", "aiter/two", pins=pins)[1]["a.sh"] == BRANCH % "v2"
    assert sync(files, None, "--pin", "one", "--pin", "two", pins=pins)[0] == 2
    assert sync(files, None, pins=pins | {"motor": {"ref": "v3"}})[1]["a.sh"] == BRANCH % "v3"
    pins["one"]["serves"] = ["e"]
    _, after, _ = sync(files, None, pins=pins, engines={"e": {"pypi": "motor==1"}})
    assert after["a.sh"] == BRANCH % "v1"


@pytest.mark.parametrize(
    ("files", "pin", "reason"),
    [
        ({"a.sh": "true"}, {"ref": "v1"}, "pins no library"),
        ({"a.sh": f"git clone {AITER}"}, {"ref": "v1"}, "no pin to replace"),
        ({"gfx950.sh": BRANCH % "v0"}, {"ref": "v1"}, "no pin of aiter for gfx942"),
        ({"a.sh": BRANCH % "v0"}, {"path": "."}, "is a path"),
        ({"a.sh": BRANCH % "v0"}, {"pypi": "e==1", "vendored": "e.aiter"}, "is a vendored package"),
    ],
)
def test_nothing_to_write_is_bad_input(sync, files, pin, reason):
    status, after, said = sync(files, pin)
    assert (status, after) == (2, files) and reason in said


def test_the_hooks_fail_on_drift(tmp_path, monkeypatch):
    matrix(tmp_path, {"p": {"commit": NEW}})
    monkeypatch.chdir(tmp_path)
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    for second, status in ((NEW, 0), (OLD, 1)):
        write_files(tmp_path, {"a.Dockerfile": CHECKOUT % NEW, "b.Dockerfile": CHECKOUT % second})
        assert [main(hook["entry"].split()[1:]) for hook in hooks] == [status, status]


# REF stands for the pin, < and > for its quotes, and NOTE for a comment that repeats the old pin.
TEMPLATES = {
    "Dockerfile": f"# NOTE\nFROM a\nARG R=<REF>\nRUN git clone {AITER} \\\n -b $R",
    "a.sh": f"# NOTE\nR=<REF> # NOTE\ngit clone \\\n {AITER}\ncd aiter\ngit checkout $R\n",
    "a.cmake": f'# NOTE\nset(R "REF")\nCPMAddPackage(GIT_REPOSITORY {AITER} GIT_TAG ${{R}})',
    "a.json": f'{{"note": "NOTE",\n\t"repo": "{AITER}", "ref": "REF"}}\n\n',
    "requirements.txt": f"# NOTE\naiter @ git+{AITER}@REF # NOTE\n",
}
REFS = st.from_regex(
    r"v[0-9]\.[0-9]{1,2}(\.post1)?|(release/)?[g-z][a-z0-9_-]{0,8}", fullmatch=True
)


@given(
    old=REFS,
    new=REFS,
    quote=st.sampled_from(["", '"', "'"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    start=st.sampled_from([b"", b"\xef\xbb\xbf"]),
    note=st.sampled_from([b"", b"\xff\xfe", "é ✓ \u2028".encode(), b"\x0c\x85"]),
)
def test_only_the_pins_bytes_change(old, new, quote, newline, start, note):
    def content(template, ref):
        text = template.replace("<", quote).replace(">", quote).replace("REF", ref)
        return start + text.replace("\n", newline).encode().replace(b"NOTE", note + old.encode())

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, template in TEMPLATES.items():
            (folder / file).write_bytes(content(template, old))
            (folder / file).chmod(0o751)
        assert main(["pins", "sync", name, "-f", matrix(folder, {"p": {"ref": new}})]) == 0
        assert {path.name for path in folder.iterdir()} == {*TEMPLATES, "matrix.yaml"}
        for file, template in TEMPLATES.items():
            assert (folder / file).read_bytes() == content(template, new)
            assert (folder / file).stat().st_mode & 0o777 == 0o751
