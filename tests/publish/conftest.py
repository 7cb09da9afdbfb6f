"""Run `kmatrix publish` against a fresh repository of a real registry."""

import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from kmatrix.catalog import catalogue
from kmatrix.cli import main
from kmatrix.registry import Repository
from tests.support.workspace import Ran


@dataclass
class Publisher:
    """A machine with no matrix and no daemon, which publishes exports to `name`."""

    folder: Path
    capsys: pytest.CaptureFixture
    name: str

    @property
    def repo(self):
        return Repository.open(self.name, push=True)

    def run(self, *arguments):
        self.capsys.readouterr()
        status = main(["publish", "--json", f"--repository={self.name}", *map(str, arguments)])
        return Ran(status, *self.capsys.readouterr())

    def export(self, built, *records):
        """Write an export with these further records, and return its folder."""
        return built.export(self.folder / uuid.uuid4().hex, *records)

    def send(self, built, *records, flags=()):
        """Export and publish, which must succeed."""
        ran = self.run("--from", self.export(built, *records), *flags)
        assert ran.status == 0, ran.err
        return ran

    def image_at(self, tag):
        """Return the config digest of the image that a tag points to, if the tag exists."""
        found = self.repo.find(tag)
        return found and found.config.digest

    def catalogue(self):
        """Return the image, status and `superseded` of each card that a reader finds."""
        return [
            (card.image, card.status, card.superseded) for card in catalogue.published(self.name)
        ]


@pytest.fixture
def publisher(secure, tmp_path, monkeypatch, capsys):
    for name, value in (secure.login() | {"KMATRIX_CACHE": str(tmp_path / "store")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return Publisher(tmp_path, capsys, f"{secure.address}/{uuid.uuid4().hex}")
