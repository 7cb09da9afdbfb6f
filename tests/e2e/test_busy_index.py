"""An index that refuses pip inside a build says nothing about the pin."""

import re

import pytest

from tests.support import servers


def cell_with_an_index_that_answers(status, workspace, base):
    pin = workspace.source("a", {"requires.txt": f"behind-{status}"})
    workspace.matrix({"a": pin}, {"b": base})
    with servers.answering(lambda _: (status, {}, b"")) as address:
        workspace.env["PIP_INDEX_URL"] = f"http://me:hidden@{address}/simple"
        return workspace.build().cell


# pip tries again after a 503 and gives up at once on the others, with other words for each.
@pytest.mark.parametrize("status", [429, 503, 504])
def test_a_busy_index_skips_the_cell_and_is_named(workspace, base, status):
    cell = cell_with_an_index_that_answers(status, workspace, base)
    assert cell["status"] == "skipped"
    assert f"/simple/behind-{status}/: " in cell["reason"]
    assert re.search(rf"{status} (\w+ Error|error responses)", cell["reason"])
    assert "hidden" not in cell["reason"]


def test_a_package_that_the_index_lacks_fails_the_cell(workspace, base):
    cell = cell_with_an_index_that_answers(404, workspace, base)
    assert cell["status"] == "failed"
    assert "No matching distribution found for behind-404" in cell["reason"]
