"""Which cells a command's globs, platform and `--pin` select."""

import pytest

from kmatrix.errors import InputError
from kmatrix.matrix.selection import Selection

DEFAULT = (
    "bases:",
    'default: ["*-one", "deepgemm-*"]\nexclude: {cell: aiter-b-two, reason: old}\nbases:',
)


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (Selection(), "aiter-a-one aiter-b-one deepgemm-c-other"),
        (Selection(platform="rocm"), "aiter-a-one aiter-b-one"),
        (Selection(platform="rocm", everything=True), "aiter-a-one aiter-a-two aiter-b-one"),
        (Selection(["*-two", "aiter-a-*"]), "aiter-a-one aiter-a-two"),
        (Selection(trials=["a=x==1"]), "aiter-a-one aiter-a-two"),
    ],
)
def test_what_is_selected(read, selection, expected):
    assert [cell.id for cell in selection.apply(read(*DEFAULT))] == expected.split()


@pytest.mark.parametrize(
    ("selection", "said"),
    [
        (Selection(["aiter-a-one", "aiter-a-onw"]), "did you mean 'aiter-a-one'"),
        (Selection(["aiter-b-two"]), "excludes aiter-b-two: old"),
        (Selection(["deepgemm-*"], "rocm"), "another platform"),
        (Selection(trials=["z=x==1"]), "no library has a pin 'z'"),
        (Selection(["aiter-b-one"], trials=["a=x==1"]), "no selected cell uses the pin aiter/a"),
        (Selection(trials=["x==1"]), "expected NAME=SOURCE"),
    ],
)
def test_selecting_nothing_is_an_error(read, selection, said):
    with pytest.raises(InputError, match=said):
        selection.apply(read(*DEFAULT))


def test_a_default_that_matches_nothing_is_placed(read):
    with pytest.raises(InputError, match=r"yaml:2: default: no cell matches"):
        Selection().apply(read("bases:", "default: gone\nbases:"))
