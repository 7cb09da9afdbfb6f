"""The secret that carries the host's network settings into a build."""

import subprocess
import tarfile

from kmatrix.images import network


def test_the_hosts_passwords_are_packed_for_their_owner_alone(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine a.example login me password s3cret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    path = network.write(tmp_path, None)
    with tarfile.open(path) as packed:
        assert b"s3cret" in packed.extractfile("netrc").read()
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_builds_secret_is_on_no_disk_and_another_process_can_read_it(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine a.example login me password s3cret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with network.in_memory(None) as path:
        assert str(path.readlink()).startswith("/memfd:")
        assert b"s3cret" in subprocess.check_output(["tar", "-xzOf", path, "netrc"])
    assert not path.exists()
