"""Finding the host's Debian mirror."""

import pytest

from kmatrix.host import apt


@pytest.mark.skipif(not apt.host_suite(), reason="only a Debian host's mirror is used")
def test_a_file_of_mirrors_gives_its_first(tmp_path, monkeypatch):
    (tmp_path / "mirrors").write_text("# a comment\nhttps://one.example/debian/\tpriority:1\n")
    (tmp_path / "a.list").write_text(f"deb mirror+file://{tmp_path}/mirrors stable main\n")
    places = {"Etc::SourceParts": tmp_path, "Etc::SourceList": "/dev/null", "Cache": tmp_path}
    places |= {"State::Lists": tmp_path}
    (tmp_path / "conf").write_text("".join(f'Dir::{k} "{v}";\n' for k, v in places.items()))
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "conf"))
    assert apt._configured_mirror.__wrapped__() == "https://one.example/debian"
