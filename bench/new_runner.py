"""Time a bump on a new CI runner, which has only the base and a registry on loopback."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from bench.measure import KMATRIX, Row, Run, environment, sooner, timed
from bench.results import results_of, unlike
from kmatrix.build.resolver import Resolver
from kmatrix.caches import published
from kmatrix.catalog import artifacts, tags
from kmatrix.catalog.published import PublishedRepository
from kmatrix.console.progress import live_progress
from kmatrix.project.project import Project
from kmatrix.publish import gather
from kmatrix.registry import Repository
from kmatrix.store import Store
from tests.support.servers import registry

if TYPE_CHECKING:
    from bench.cells import Trial


@dataclass(frozen=True)
class _Runner:
    """A checkout with an empty store. A cache mount belongs to one store, so that is empty too."""

    trial: "Trial"
    folder: Path
    repository: str
    salt: str = ""  # of the pin, so that the daemon has no image of it and no step in its cache

    def build(self, commit: str) -> Run:
        """Build and verify the trial's cell at a commit."""
        trial, base = self.trial, self.trial.by_hand.cell.base
        # The finished base by its local name, since without --packages-only, which rules out a
        # repository too, its root would be looked for on Docker Hub.
        kind = base.model_dump(mode="json", include={"platform", "toolchain", "archs"})
        ours = kind | {"image": trial.by_hand.base}
        pin = {"git": trial.repo.path.as_uri(), "commit": commit}
        pins = {"bench": pin | {"env": {"CCACHE_NAMESPACE": self.salt}}}
        matrix = {"version": 1, "repository": self.repository, "bases": {trial.base: ours}}
        matrix |= {"libraries": {trial.library: {"pins": pins}}}
        self.folder.mkdir()
        (self.folder / "matrix.yaml").write_text(yaml.safe_dump(matrix))
        env = environment(trial.scratch, self.folder / "store")
        del env["KMATRIX_PACKAGES_ONLY"]
        command = [*KMATRIX, "build", "--strict", "--json", f"--repository={self.repository}"]
        return timed(command, self.folder, env)

    def publish(self) -> None:
        """Publish the wheel and the caches, as `kmatrix publish` does.

        That command would also push the base and the image. It takes many minutes, and a runner
        that has the base downloads neither for a bump.
        """
        project = Project.open(self.folder / "matrix.yaml", Store(self.folder / "store"))
        remote = PublishedRepository(Repository.open(self.repository, push=True))
        with live_progress() as progress, project.store.scratch() as scratch:
            resolver = Resolver(project, progress, "refuse", repository=self.repository)
            (item,) = gather.of_cells(resolver, project.matrix.cells)
            for key, wheel in item.wheels.items():
                remote.put(artifacts.wheel(wheel), tags.wheel(key))
            card, packed = item.card, item.load_caches(remote, scratch)
            assert card and packed
            published.put(remote, packed, card.cell, str(card.fingerprint), card.created)


def rows(trial: "Trial") -> Iterator[Row]:
    """Time the trial's bump on a new runner, after another has published the commit before it.

    The trial must just have timed the baseline for that bump, and made a clean build of it.
    """
    clean_files = trial.files()
    clean = results_of(timed([*KMATRIX, "build", "--json"], trial.scratch, trial.env))
    folder = trial.scratch / "registry"
    folder.mkdir()
    with registry(folder) as address:
        earlier = _Runner(trial, trial.scratch / "earlier", f"{address}/bench", uuid.uuid4().hex)
        earlier.build(trial.repo.git("rev-parse", f"{trial.commit}~"))
        earlier.publish()
        trial.tidy()
        run = replace(earlier, folder=trial.scratch / "new").build(trial.commit)
    image = next(at for at, line in run.lines if ": checking " in line)
    yield sooner("a new runner's image", trial.bump[0], image, 0)
    yield sooner("a new runner's verdict", trial.bump[1], run.seconds, 3)
    yield unlike("its files", clean_files, trial.files())
    yield unlike("its results", clean, results_of(run))
