import re

from hypothesis import given
from hypothesis import strategies as st

from kmatrix.build.bake import target_names


@given(st.lists(st.text("a1._-", min_size=1, max_size=3), unique=True))
def test_every_cell_gets_a_name_of_its_own_that_bake_takes(cells):
    names = target_names(cells)
    assert len(set(names.values())) == len(cells)
    assert all(re.fullmatch(r"[\w-]+", name) for name in names.values())
    assert all(names[cell] == cell for cell in cells if "." not in cell)
