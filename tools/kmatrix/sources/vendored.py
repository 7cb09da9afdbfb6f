"""Make a wheel of its own out of a package that another distribution's wheel carries.

vLLM, for example, ships its exact DeepGEMM commit, already compiled, as
`vllm.third_party.deep_gemm`. The new wheel has the same files as the top-level package `deep_gemm`.
"""

import base64
import csv
import hashlib
import io
import stat
import zipfile
from pathlib import Path

from kmatrix.errors import InputError, suggest
from kmatrix.matrix.source import Source
from kmatrix.sources.archive import check_size

SCHEME = 1  # part of the source's key: raise it when the same input gives another wheel


def repack(wheel: Path, source: Source, folder: Path) -> None:
    """Write the wheel of `source.vendored` into `folder`."""
    # Imported here because it adds an eighth to this package's import time, and few runs repack.
    from packaging.utils import parse_wheel_filename

    package = source.vendored.rpartition(".")[2]
    files = _package_files(wheel, source)
    carrier, release, _, tags = parse_wheel_filename(wheel.name)
    # The copy has no release of its own, so its version says where it came from: 0+vllm.0.35.0.
    version = f"0+{carrier}.{release.public}".replace("-", ".").replace("!", ".")
    info = f"{package}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"
    layout = "Wheel-Version: 1.0\nGenerator: kmatrix\nRoot-Is-Purelib: false\n"
    layout += "".join(f"Tag: {tag}\n" for tag in sorted(map(str, tags)))
    files[f"{info}/METADATA"] = (metadata.encode(), 0o644)
    files[f"{info}/WHEEL"] = (layout.encode(), 0o644)
    files[f"{info}/RECORD"] = (_record(files, f"{info}/RECORD"), 0o644)

    compatibility = "-".join(wheel.name.split("-")[-3:])
    with zipfile.ZipFile(folder / f"{package}-{version}-{compatibility}", "w") as archive:
        for name, (content, mode) in files.items():
            member = zipfile.ZipInfo(name)  # with a fixed date, so that the bytes are too
            member.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED, compresslevel=1)


def _package_files(wheel: Path, source: Source) -> dict[str, tuple[bytes, int]]:
    """Return the content and the mode of each of the package's files, by its new path."""
    inside = source.vendored.replace(".", "/") + "/"
    parent = source.vendored.rpartition(".")[0] + "/"
    try:
        with zipfile.ZipFile(wheel) as archive:
            names = archive.namelist()
            if f"{inside}__init__.py" not in names:
                inits = (name for name in names if name.endswith("/__init__.py"))
                packages = [name.rpartition("/")[0].replace("/", ".") for name in inits]
                message = f"{source.where}: {wheel.name} has no package {source.vendored}"
                raise InputError(message, hint=suggest(source.vendored, packages))
            members = [
                member for member in archive.infolist() if member.filename.startswith(inside)
            ]
            size = sum(member.file_size for member in members)
            check_size(wheel, wheel.stat().st_size, size, len(members))
            files = {}
            for member in members:
                if not member.is_dir():
                    is_executable = (member.external_attr >> 16) & stat.S_IXUSR
                    mode = 0o755 if is_executable else 0o644
                    files[member.filename[len(parent) :]] = (archive.read(member), mode)
            return files
    except zipfile.BadZipFile as error:
        raise InputError(f"{source.where}: {wheel.name} is not a wheel: {error}") from error


def _record(files: dict[str, tuple[bytes, int]], own_name: str) -> bytes:
    """Return the contents of a wheel's RECORD, which lists each file's hash and size."""
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, (content, _) in files.items():
        hashed = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
        rows.writerow([name, f"sha256={hashed.decode()}", len(content)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()
