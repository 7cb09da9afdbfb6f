"""What a repository already holds, so that no job starts with nothing to do."""

from collections.abc import Sequence

from kmatrix.build.reuse import is_settled
from kmatrix.catalog import catalogue
from kmatrix.catalog.published import PublishedRepository
from kmatrix.errors import AbsentError, DeniedError, InputError
from kmatrix.matrix.cells import Cell
from kmatrix.project import summaries
from kmatrix.project.project import OfflineResolver, Project, repository_name


def lacking(project: Project, cells: Sequence[Cell]) -> list[Cell]:
    """Those without a published image and current records."""
    known, remote = OfflineResolver(project), PublishedRepository.open(_repository(project))
    try:
        return [cell for cell in cells if not is_settled(known, cell, remote)]
    except (AbsentError, DeniedError):  # how some registries speak of a new repository
        return list(cells)


def passing(project: Project, cells: Sequence[Cell]) -> list[Cell]:
    """Those whose published image passed."""
    try:
        found = summaries.merged(catalogue.published(_repository(project)))
    except (AbsentError, DeniedError):
        return []
    good = {c.cell for c in found if c.manifest and c.verdict.verified and not c.superseded}
    return [cell for cell in cells if cell.id in good]


def _repository(project: Project) -> str:
    if name := repository_name(None, project.matrix):
        return name
    hint = "set KMATRIX_REPOSITORY, or `repository` in the matrix"
    raise InputError("no repository is named to look in", hint=hint)
