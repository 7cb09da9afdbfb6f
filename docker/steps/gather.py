"""Fetch the wheels that the base lacks for the next, offline stage of a bake.

The host's own modules are lent, so that this decides as `kmatrix build` does. What it leaves in
/kmatrix-out/more is laid over that stage's context.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

JOB, MORE = Path("/kmatrix/job"), Path("/kmatrix-out/more")


def main() -> None:
    sys.path.insert(0, "/kmatrix/lent")
    from kmatrix.images.inventory import Inventory
    from probe.inventory import inventory

    facts = inventory(None)  # type: ignore[arg-type]
    del sys.path[0]
    has = Inventory(facts)
    job = json.loads((JOB / "wanted.json").read_text())
    for name in ("wheels", "job"):
        (MORE / name).mkdir(parents=True)
    if (JOB / "build.json").exists():
        job["requirements"] = take_library(facts, has.versions)
    if lacking := has.lacking([*job["requirements"], *job["locked"]]):
        write_lines(JOB / "requirements.txt", lacking)
        write_lines(JOB / "constraints.txt", [each for each in job["locked"] if " @ " not in each])
        downloading = {**os.environ, "KMATRIX_DOWNLOAD": "1"}
        if subprocess.call(["sh", "/kmatrix/steps/resolve.sh"], env=downloading):
            sys.exit(1)
        for wheel in Path("/kmatrix-out/files").glob("*.whl"):
            shutil.move(wheel, MORE / "wheels")
    names = sorted(wheel.name.split("-")[:2] for wheel in (MORE / "wheels").iterdir())
    write_lines(MORE / "job" / "wheels.txt", ["==".join(each) for each in names])


def take_library(facts: dict[str, Any], versions: dict[str, str]) -> list[str]:
    """Choose the library's wheel and complete build.json from it. Returns all that it requires."""
    from kmatrix.sources.wheels import Wheel, best_wheel

    offered = {path.name: path for path in Path("/kmatrix/library").glob("*.whl")}
    machine, glibc = facts["markers"]["platform_machine"], facts["glibc"] or "2.0"
    name = best_wheel(offered, sys.version_info[:2], machine, int(glibc.split(".")[1]))
    if not name:
        sys.exit(f"error: none of {', '.join(offered)} suits this base's Python")
    wheel = Wheel.read(offered[name])
    shutil.copy(wheel.path, MORE / "wheels")
    build = json.loads((JOB / "build.json").read_text())
    requires = [*wheel.requires, *build["requires"]]
    build |= {"distribution": wheel.name, "version": wheel.version, "files": wheel.files}
    build |= {"requires": requires, "base": versions}
    (MORE / "job" / "build.json").write_text(json.dumps(build, sort_keys=True))
    return requires


def write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines))


if __name__ == "__main__":
    main()
