"""Whether a failed build blames the cell, the machine or the network, by Docker's output."""

from pathlib import Path

import pytest

from kmatrix.daemon.build import failure
from kmatrix.errors import BuildError, MachineError, UnreachableError

RETRY = "WARNING: Retrying (Retry(total=%d, read=None)) after connection broken by '%s': /simple/a/"
END = 'ERROR: failed to solve: process "/bin/sh" did not complete successfully: exit code: 1'


@pytest.mark.parametrize(
    ("said", "online", "kind", "cause"),
    [
        ("a.cpp:3:1: fatal error: format: No such file", False, BuildError, "fatal error: format"),
        ("NotImplementedError: Only ROCM is supported", False, BuildError, "Only ROCM"),
        ("/usr/bin/ld: cannot find -lamdhip64", False, BuildError, "-lamdhip64"),
        ("agent.cpp:608] Check failed: no such device", False, BuildError, "no such device"),
        ("E: Unable to locate package hipc", True, BuildError, "locate package hipc"),
        ("g++: fatal error: Killed signal terminated program", False, MachineError, "memory"),
        (
            "E: Failed to fetch a.deb  Could not connect",
            True,
            UnreachableError,
            "cannot reach a mirror",
        ),
        (RETRY % (0, "RemoteDisconnected()"), True, UnreachableError, "RemoteDisconnected"),
        (RETRY % (0, "ConnectTimeoutError()"), True, UnreachableError, "ConnectTimeoutError"),
        # One broken connection that pip got over does not explain a failure.
        (RETRY % (4, "RemoteDisconnected()"), True, BuildError, "exit 1"),
        # With no network, reaching for one is the build script's own fault.
        ("fatal: Could not resolve host: example.com", False, BuildError, "Could not resolve"),
    ],
)
def test_whose_fault_and_why(said, online, kind, cause):
    lines = ["#6 0.1 warning: noise", f"#6 1.5 {said}", "#6 1.6 error: exit 1", END]
    error = failure(lines, Path("log"), online=online)
    assert type(error) is kind
    assert cause in error.message
    assert "noise" not in error.message


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        *((f"{status} Client Error", UnreachableError) for status in (401, 407, 408, 429)),
        *((f"{status} Server Error", UnreachableError) for status in (500, 504)),
        *((f"too many {status} error responses", UnreachableError) for status in (408, 429, 503)),
        *((f"{status} Client Error", BuildError) for status in (403, 404)),
    ],
)
def test_an_index_that_refuses_is_told_from_one_that_lacks_the_package(answer, kind):
    lines = [f"#6 1.5 Could not fetch URL http://index/simple/a/: {answer}", END]
    assert type(failure(lines, Path("log"), online=True)) is kind


@pytest.mark.parametrize(
    ("last", "has_user_dockerfile", "kind"),
    [
        ("", False, MachineError),
        ("", True, MachineError),
        ("ERROR: failed to solve: Unavailable: error reading from server: EOF", True, MachineError),
        ("ERROR: failed to connect to the docker API at unix:///a.sock", True, MachineError),
        ("ERROR: failed to solve: database not open", False, MachineError),
        ("ERROR: failed to solve: dockerfile parse error on line 2", True, BuildError),
    ],
)
def test_where_no_step_exited_only_the_users_dockerfile_can_be_to_blame(
    last, has_user_dockerfile, kind
):
    lines = ["#6 1.5 error: of no consequence", last]
    error = failure(lines, Path("log"), online=False, has_user_dockerfile=has_user_dockerfile)
    assert type(error) is kind
