"""Layouts, acceptances and the cache."""

import json
from pathlib import Path

import pytest

from kmatrix.contract import Folder, cache, compare, read_acceptances
from kmatrix.errors import InputError
from kmatrix.store import Store

ENGINE = "from kernels import here, gone"
LAYOUTS = {
    "checkout": {"kernels/__init__.py": "here = 1", "op_tests/__init__.py": "", "setup.py": ""},
    "src": {"src/kernels/__init__.py": "here = 1"},
    "python": {"python/kernels/__init__.py": "here = 1", "docs/conf.py": ""},
    "sibling": {"kernels/__init__.py": "here = 1", "kernels_meta/__init__.py": ""},
    "named by its metadata": {
        "kernels/__init__.py": "here = 1",
        "other/__init__.py": "",
        "amd_kernels-1.dist-info/METADATA": "Name: amd-kernels",
    },
    "one file": {"kernels.py": "here = 1"},
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_the_library_is_found(files, tree):
    result = compare(tree(ENGINE, "eng/main.py"), tree(files))
    assert [f.symbol for f in result.findings] == ["kernels.gone"]


def test_both_sides_in_one_folder_or_as_the_package_itself(tree):
    root = tree({"eng/__init__.py": ENGINE, "kernels/__init__.py": "here = 1", "x/__init__.py": ""})
    named = compare(root, root, library_name="kernels", engine_name="eng")
    assert [f.file for f in named.findings] == ["eng/__init__.py"]
    assert compare(root / "eng", root / "kernels") == named
    with pytest.raises(InputError, match="any of eng, kernels, x"):
        compare(root, root)
    with pytest.raises(InputError, match="no Python package called 'absent'"):
        compare(root, root, library_name="absent")
    with pytest.raises(InputError, match="the engine is not a folder"):
        compare(root / "nowhere", root / "kernels")


def test_an_accepted_finding_is_listed_and_an_unused_acceptance_reported(run):
    accept = [
        {"symbol": "lib.a*", "reason": "never on this GPU", "file": "eng/*"},
        {"symbol": "lib.b", "reason": "wrong kind", "kind": "bad-arity"},
    ]
    result = run("from lib import a, b", "", accept=accept)
    assert [f.accepted for f in result.findings] == ["never on this GPU", ""]
    assert [f.symbol for f in result.failures] == ["lib.b"]
    assert [entry.symbol for entry in result.unused_acceptances] == ["lib.b"]


def test_an_acceptance_of_an_old_finding_is_not_unused(run):
    result = run("from lib import a", "", since="", accept=[{"symbol": "lib.a", "reason": "known"}])
    assert (result.findings, result.unused_acceptances) == ((), ())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- {symbol: a, reason: b}\n- {symbol: a}", r"accept.yaml:2: `reason` must be given"),
        ("- {symbol: a, reason: ' '}", r":1: `reason` must be given"),
        ("- {symbol: a, reason: b, line: 3}", r":1: unknown key 'line'"),
        ("- {symbol: a, reason: b, kind: bad}", r":1: unknown kind 'bad'"),
        ("- a", r":1: expected a mapping"),
        ("symbol: a", r":1: expected a list"),
        ("- a\n- [", r":2: not valid YAML"),
        (None, r"cannot be read"),
    ],
)
def test_a_bad_file_of_acceptances(text, message, tmp_path):
    if text:
        (tmp_path / "accept.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_acceptances(tmp_path / "accept.yaml")


def test_the_manual_s_example_of_acceptances_is_valid(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/how-to/check.md").read_text()
    (tmp_path / "accept.yaml").write_text(manual.partition("```yaml\n")[2].partition("```")[0])
    assert [entry.kind for entry in read_acceptances(tmp_path / "accept.yaml")] == [
        "missing-module"
    ]


def test_the_cache_changes_no_answer_and_follows_edits(tree, tmp_path):
    store = Store(tmp_path / "store")
    engine = tree("import lib\nif hasattr(lib, 'g'): lib.g(1)\nlib.f(k=1)", "eng/main.py")
    library = tree("def f(): ...", "lib/__init__.py")
    fresh = compare(engine, library)
    assert compare(engine, library, store=store) == compare(engine, library, store=store) == fresh
    for file in store.path("contract").iterdir():
        file.write_text("{damaged")
    assert compare(engine, library, store=store) == fresh
    (library / "lib/__init__.py").write_text("def f(k): ...\ndef g(): ...")
    assert [f.symbol for f in compare(engine, library, store=store).failures] == ["lib.g"]
    (engine / "eng/main.py").write_text("import lib")
    assert compare(engine, library, store=store).ok


def test_a_cache_that_another_release_wrote_is_not_read(tree, tmp_path, monkeypatch):
    store = Store(tmp_path / "store")
    engine, library = tree("from lib import a", "eng/main.py"), tree("", "lib/__init__.py")
    with monkeypatch.context() as other_release:
        other_release.setattr(cache, "code_version", lambda: "another")
        expected = compare(engine, library, store=store)
    files = list(store.path("contract").iterdir())
    assert files
    for file in files:
        file.write_text(json.dumps(dict.fromkeys(json.loads(file.read_text()), "another format")))
    assert compare(engine, library, store=store) == expected


def test_an_engine_with_a_key_is_read_once(tree, tmp_path):
    store, library = Store(tmp_path / "store"), tree("", "lib/__init__.py")
    engine = tree("from lib import a", "eng/main.py")
    first = compare(Folder(engine, "key"), library, store=store)
    (engine / "eng/main.py").write_text("")
    assert compare(Folder(engine, "key"), library, store=store) == first
    assert compare(Folder(engine, "other"), library, store=store).uses == 0


@pytest.mark.parametrize(
    "setup", ["setup(\n name='amd-lib')", "PACKAGE_NAME = 'amd-lib'\nsetup(name=PACKAGE_NAME)"]
)
def test_setup_py_tells_which_package_a_checkout_is_about(setup, run):
    assert run("import lib", {"setup.py": setup, "tuner/__init__.py": ""}).library == "lib"
