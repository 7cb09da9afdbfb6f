"""What counts as the same image for a reused case, and which files a case is seen to open."""

import os
import py_compile
import subprocess
import time

import pytest

from probe.compilers import sources, toolchain
from probe.compilers.command import Invocation, parse
from probe.reuse.layer import Layer
from probe.reuse.opens import OpenLog
from tests.support.workspace import write_files


@pytest.fixture
def image(tmp_path):
    """A base, and then what a build adds."""
    write_files(tmp_path, {"base/old.h": "1", "base/other.h": "1"})
    time.sleep(0.02)  # files have a coarse clock
    write_files(tmp_path, {"build.json": "{}"})
    write_files(tmp_path, {"lib/a.py": "x = 1", "lib-1.0.dist-info/METADATA": "1.0"})
    write_files(tmp_path, {"lib/code.co": "data"})
    (tmp_path / "link").symlink_to("base")
    return tmp_path


def read(image):
    return Layer.read(str(image), image / "build.json", ())


def changed(before, after):
    return {os.path.basename(name) for name, _ in before.hashes.items() ^ after.hashes.items()}  # noqa: PTH119


def test_a_bump_changes_only_the_hashes_of_its_files(image):
    before = read(image)
    assert sorted(before.folders) == [
        str(image / name) for name in ("", "lib", "lib-1.0.dist-info")
    ]
    (image / "lib-1.0.dist-info").rename(image / "lib-1.1+abc.dist-info")
    write_files(image, {"lib/a.py": "x = 200", "lib-1.1+abc.dist-info/METADATA": "1.1"})
    after = read(image)
    assert (after.listing, changed(before, after)) == (before.listing, {"a.py", "METADATA"})


@pytest.mark.parametrize(
    "script",
    [
        "touch lib/new.py",
        "mkdir lib/new",
        "rm base/old.h",
        "chmod 600 base/old.h",
        "ln -sfn lib link",
        ": > lib/a.py",
        "echo more >> lib/code.co",
    ],
)
def test_what_can_be_seen_without_opening_a_file_is_in_the_listing(image, script):
    before = read(image)
    subprocess.run(["sh", "-c", script], cwd=image, check=True)
    assert read(image).listing != before.listing


def test_a_file_of_the_base_that_the_build_rewrote_is_hashed_even_with_its_old_time(image):
    before = read(image)
    subprocess.run(
        "echo 2 > old.h; touch -r other.h old.h", shell=True, cwd=image / "base", check=True
    )
    assert changed(before, read(image)) == {"old.h"}


def test_bytecode_counts_by_its_code_and_its_source_but_not_by_its_time(image):
    def compile_at(seconds):
        os.utime(image / "lib/a.py", (seconds, seconds))
        bytecode = image / "lib/__pycache__/a.cpython-310.pyc"
        py_compile.compile(str(image / "lib/a.py"), str(bytecode))
        return read(image)

    before = compile_at(1000)
    assert not changed(before, compile_at(2000))
    write_files(image, {"lib/a.py": "x = 2"})
    assert changed(before, read(image)) == {"a.py", "a.cpython-310.pyc"}


def test_a_file_is_logged_however_it_is_reached(image):
    write_files(image, {"lib/run": "#!/bin/sh\n", "lib/moved": "", "lib/unread": ""})
    (image / "lib/run").chmod(0o755)
    log = OpenLog([str(image / "lib"), str(image / "base")])
    (image / "lib/a.py").read_text()
    start = log.position()
    script = "cat link/old.h; lib/run; ls -l lib; mv lib/moved .; cat moved"
    subprocess.run(["sh", "-c", script], cwd=image, check=True)
    assert log.since(start) == {str(image / n) for n in ("base/old.h", "lib/run", "lib/moved")}
    assert str(image / "lib/a.py") in log.since(0) and log.is_complete


def test_the_pool_opens_a_header_and_a_compiler_again_for_each_case(image):
    write_files(image, {"lib/gcc": '#!/bin/sh\nexec gcc "$@"\n'})
    (image / "lib/gcc").chmod(0o755)
    words = ["gcc", "-c", "a.c", "-o", "a.o"]
    command = parse(Invocation(False, str(image / "lib/gcc"), image, words, os.environ))
    log = OpenLog([str(image / "lib"), str(image / "base")])
    for _ in range(2):
        start = log.position()
        toolchain.of(command)
        sources.read(str(image / "base/old.h"))
        assert log.since(start) == {str(image / "lib/gcc"), str(image / "base/old.h")}


def test_a_log_that_has_lost_events_says_so(image):
    log = OpenLog([str(image / "base")])
    with open("/proc/sys/fs/inotify/max_queued_events") as limit, log._lock:  # noqa: PTH123
        for index in range(int(limit.read()) + 1):
            os.close(os.open(image / "base" / ("old.h", "other.h")[index % 2], os.O_RDONLY))
    log.position()
    assert not log.is_complete


def test_a_folder_that_cannot_be_watched_is_an_error(image):
    with pytest.raises(OSError, match="inotify"):
        OpenLog([str(image / "absent")])
