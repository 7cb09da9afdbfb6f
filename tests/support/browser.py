"""Drive a real browser: Debian's Chromium, unpacked once and controlled by Playwright."""

import contextlib
import os

import pytest
from playwright.sync_api import sync_playwright

from kmatrix.host import apt
from tests.support import needs
from tests.support.servers import debian_programs

_SHELL = "chromium-headless-shell"
_FONTS = ("fonts-inter", "fonts-jetbrains-mono")
_FONT_SETTINGS = """<fontconfig>
<dir>{root}/usr/share/fonts</dir><cachedir>{root}/font-cache</cachedir>
<alias><family>monospace</family><prefer><family>JetBrains Mono</family></prefer></alias>
<alias><family>sans-serif</family><prefer><family>Inter</family></prefer></alias>
</fontconfig>"""


def _missing_libraries(package, depth=4):
    """Yield apt patterns for the libraries that a package needs and this host lacks, by depth."""
    pattern = f"?exact-name({package})"
    for _ in range(depth):
        pattern = f"?and(?reverse-depends({pattern}),?name(^lib),?not(?installed))"
        yield pattern


@contextlib.contextmanager
def chromium():
    """Start a headless Chromium with fixed fonts, and yield Playwright's handle on it."""
    needs.BROWSER.require()
    suite = apt.host_suite()
    if not suite:
        pytest.skip("the browser comes from Debian, and this host does not run it")
    packages = (_SHELL, "chromium-common", *_FONTS, *_missing_libraries(_SHELL))
    root = debian_programs("chromium", suite, *packages)
    (root / "fonts.conf").write_text(_FONT_SETTINGS.format(root=root))
    libraries = {str(path.parent) for path in root.glob("usr/lib/*-linux-*/**/*.so*")}
    env = {"LD_LIBRARY_PATH": ":".join(libraries), "FONTCONFIG_FILE": str(root / "fonts.conf")}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=root / "usr/lib/chromium" / _SHELL,
            args=["--font-render-hinting=none"],
            env=os.environ | env,
        )
        with browser:
            yield browser


@contextlib.contextmanager
def visiting(browser, address, **options):
    """Open a page in a new profile. It must log no error, and load nothing but our own pages."""
    faults = []

    def on_console(message):
        if message.type == "error":
            faults.append(message.text)

    def on_request(request):
        if not request.is_navigation_request():
            faults.append(request.url)

    with browser.new_context(offline=True, **options) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", on_console)
        page.on("request", on_request)
        page.goto(address if isinstance(address, str) else address.as_uri())
        yield page
    assert not faults
