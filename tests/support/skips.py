"""A pytest plugin with which CI fails on any skip that is not listed here.

`--expected-skips=root` is for a Debian 12 machine on which the tests may start Docker daemons of
their own, and `--expected-skips=hosted` for any other, such as GitHub's hosted runners. Without the
option every skip is allowed, since a developer's machine may lack anything.
"""

import pytest

# Each key is a skip's exact message, and its value says why CI puts up with it.
_ANYWHERE = {
    "this host has an AMD GPU": "the test is of a host that has none",
    "this Docker fetches every blob when it pulls": "Debian sid's Docker may mend that any day",
}
_HOSTED = {
    "a second Docker daemon needs root and /dev/net/tun": "jobs do not run as root",
    "a disk to fill needs the right to mount a tmpfs": "jobs do not run as root",
    "only root can give a folder away": "jobs do not run as root",
    "Podman is kept apart from this host in namespaces, which needs root": "no root, as above",
    "the libraries that Podman needs are named for Debian 12": "the runners have Ubuntu",
    "the browser comes from Debian, and this host does not run it": "the runners have Ubuntu",
    "only a Debian host's mirror is used": "the runners have Ubuntu",
}
EXPECTED = {"root": _ANYWHERE, "hosted": _ANYWHERE | _HOSTED}


def pytest_addoption(parser):
    parser.addoption(
        "--expected-skips",
        choices=sorted(EXPECTED),
        help="fail on any skip that tests/support/skips.py does not list for this kind of machine",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    return _fail_if_unexpected(report, item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    return _fail_if_unexpected(report, collector.config)


def _fail_if_unexpected(report, config):
    """Return the report of a test or a module, turned into a failure if it must not be skipped."""
    machine = config.getoption("expected_skips")
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if machine and is_skip:
        _path, _line, message = report.longrepr
        reason = message.removeprefix("Skipped: ")
        if reason not in EXPECTED[machine]:
            report.outcome = "failed"
            report.longrepr = f"unexpected skip (see tests/support/skips.py): {reason}"
    return report
