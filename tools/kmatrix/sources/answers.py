"""Tell whether a server sent what it was asked for.

A proxy or a gateway that wants a login often answers any request with a page and the status 200.
Taken at its word, that is a project with no releases, or a file whose hash goes into the lock.
"""

import re
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from kmatrix.sources import archive

_LOGIN = "perhaps it asks for a login"
# How the usual indexes and web servers head a list of files.
_LIST_HEADING = re.compile(r"links for|index of|directory listing|pypi:repository-version")


class _ListedFile(BaseModel):
    """The fields of a file on a JSON project page that are read from it."""

    url: str
    hashes: dict[str, str] | None = None
    upload_time: str | None = Field(None, alias="upload-time")


class _ProjectPage(BaseModel):
    """A project page in the JSON form of PEP 691."""

    files: list[_ListedFile]


def check_json_page(content: bytes) -> None:
    """Raise ValueError unless this is a project page in JSON."""
    try:
        _ProjectPage.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the document"
        raise ValueError(f"its answer is not a project page: {place}: {first['msg']}") from None


def check_page_without_files(content: bytes) -> None:
    """Raise ValueError unless an HTML page that lists no file is meant as an empty list."""
    html = content.decode(errors="replace").lower()
    is_blank = not re.sub(r"<[^<>]*>", "", html).strip()
    leads_elsewhere = re.search(r"<(form|input)\b|http-equiv=.?refresh", html)
    if leads_elsewhere or not (is_blank or _LIST_HEADING.search(html)):
        raise ValueError(f"its answer is a web page that lists no files; {_LOGIN}")


def download_fault(path: Path, *, has_expected_hash: bool) -> str | None:
    """Return why a download is not the wheel or the sdist that its name says, or None if it is."""
    with path.open("rb") as file:
        is_web_page = re.match(rb"(\xef\xbb\xbf)?\s*<", file.read(1024))
    # The right hash shows that a file came whole, which saves reading all through it.
    if not is_web_page and (has_expected_hash or archive.is_whole(path)):
        return None
    fault = f"is not a whole {'wheel' if path.suffix == '.whl' else 'sdist'}"
    return f"{fault}, but a web page; {_LOGIN}" if is_web_page else fault
