"""`python -m tests.report.picture` remakes docs/grid.png from this machine's real records."""

import sys
import tempfile
from pathlib import Path

from kmatrix.cli import main
from tests.support.browser import chromium, visiting
from tests.support.workspace import ROOT


def take(target, arguments):
    with tempfile.TemporaryDirectory() as site, chromium() as browser:
        command = ["report", f"--file={ROOT / 'matrix.yaml'}", "--format=html", f"--output={site}"]
        if status := main([*command, *arguments]):
            sys.exit(status)
        size = {"width": 1524, "height": 2000}
        with visiting(browser, Path(site, "index.html"), viewport=size) as page:
            last = page.locator(".library").last.bounding_box()
            bottom = last["y"] + last["height"] + 28
            page.screenshot(path=target, clip={"x": 0, "y": 0, **size, "height": bottom})


if __name__ == "__main__":
    take(ROOT / "docs" / "grid.png", sys.argv[1:])
