"""After any sequence of edits, retags, kills and runs, the verdict is that of a fresh store."""

import shutil

import pytest

from tests.sequences.project import Project
from tests.sequences.steps import Sequences, WrongVerdict
from tests.support.git import Repo
from tests.support.workspace import ROOT, Workspace

SHORT, LONG = range(5), range(200)


@pytest.fixture
def sequences(tmp_path, base):
    workspace = Workspace(tmp_path / "project", {"KMATRIX_CACHE": str(tmp_path / "store")})
    project = Project(workspace, base)
    Repo(workspace.folder).git("add", ".")
    played = Sequences(project)
    played.build()
    yield played
    played.remove_images()


def test_a_few_sequences(sequences):
    sequences.edit("unread")
    sequences.build()
    assert sequences.reused
    for seed in SHORT:
        sequences.play(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", LONG[::25])
def test_many_sequences(sequences, first):
    for seed in LONG[first : first + 25]:
        sequences.play(len(SHORT) + seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "whole", "with_a_hole"),
    [
        ("tools/kmatrix/matrix/keys.py", "options = [pin.env, ", "options = ["),
        ("tools/kmatrix/verify/code_files.py", "hashes(recipe), ", "sorted(recipe), "),
        ("tools/kmatrix/images/roots.py", "local[name] = image.id", "local[name] = name"),
        ("docker/probe/reuse/cases.py", "[file, self._hashes.get(file)]", "file"),
        ("docker/probe/reuse/cases.py", "layer.listing, env, ", "layer.listing, "),
    ],
    ids=[
        "a pin's env",
        "a check's code",
        "a Dockerfile's local image",
        "the files that a reused case read",
        "the variables of a reused case",
    ],
)
def test_a_planted_hole_in_a_key_is_found(sequences, tmp_path, file, whole, with_a_hole):
    planted = tmp_path / "planted"
    for folder in ("tools/kmatrix", "docker"):
        shutil.copytree(ROOT / folder, planted / folder)
    code = (planted / file).read_text()
    assert whole in code
    (planted / file).write_text(code.replace(whole, with_a_hole))
    sequences.workspace.env["PYTHONPATH"] = str(planted / "tools")
    with pytest.raises(WrongVerdict) as found:
        for seed in LONG:
            sequences.play(seed)
    print(found.value)
