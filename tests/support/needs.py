"""A pytest plugin that marks each test with what it needs: Docker, the network or a browser.

A helper that needs one of them says so with a line such as `needs.NETWORK.require()`. When tests
are collected, the plugin looks for those lines in all the code that each test and its fixtures
name, and adds the markers. `./nox -s unit` runs the tests that get none.

That search cannot see everything, such as a `kmatrix build` in another process. So a test is also
cut off from whatever it has no marker for, and fails until it is given the marker by hand.
"""

import functools
import inspect
import socket
from dataclasses import dataclass
from types import CodeType

import pytest


@dataclass(frozen=True)
class Need:
    """Something outside this checkout that a test may use only if it has the marker."""

    marker: str

    def require(self):
        """Fail the running test if it lacks this marker."""
        if self in _withheld:
            pytest.fail(f"this test needs @pytest.mark.{self.marker}", pytrace=False)


DOCKER = Need("docker")
NETWORK = Need("network")
BROWSER = Need("browser")

# The marker on the left brings those on the right. Any base may have to be bootstrapped from
# Debian's mirror, and the browser comes from there too.
_IMPLIED = {
    "real": {DOCKER, NETWORK},
    "slow": {DOCKER, NETWORK},
    "docker": {NETWORK},
    "browser": {NETWORK},
}

_withheld = set()  # what the running test has no marker for
_isolation = pytest.MonkeyPatch()


@pytest.hookimpl(tryfirst=True)  # before -m selects by marker
def pytest_collection_modifyitems(items):
    for item in items:
        for need in _needs_of_test(item):
            item.add_marker(need.marker)
        for marker, implied in _IMPLIED.items():
            if item.get_closest_marker(marker):
                for need in implied:
                    item.add_marker(need.marker)


def _needs_of_test(item):
    """Return the needs of a test's own code, its fixtures, and any functions it takes as cases."""
    functions = [item.function]
    for definitions in item._fixtureinfo.name2fixturedefs.values():
        functions += [definition.func for definition in definitions]
    if hasattr(item, "callspec"):
        functions += filter(inspect.isfunction, item.callspec.params.values())
    return set().union(*map(_needs_reached_from, functions))


@functools.cache
def _needs_reached_from(function):
    """Return the needs that a function names, directly or through other code under tests/."""
    found, visited, pending = set(), set(), [function]
    while pending:
        value = pending.pop()
        if isinstance(value, Need):
            found.add(value)
        elif _is_test_code(value) and value not in visited:
            visited.add(value)
            pending += _named_by(value)
    return found


def _is_test_code(value):
    is_code = inspect.isfunction(value) or inspect.isclass(value)
    return is_code and _is_under_tests(value.__module__)


def _is_under_tests(module_name):
    return (module_name or "").startswith("tests.")


def _named_by(code):
    """Return a class's members, or the globals and helper modules' members that a function uses."""
    if inspect.isclass(code):
        return list(vars(code).values())
    function = inspect.unwrap(code)
    names = _names_in(function.__code__)
    values = [function.__globals__[name] for name in names & function.__globals__.keys()]
    for module in list(filter(inspect.ismodule, values)):
        if _is_under_tests(module.__name__):
            values += [vars(module)[name] for name in names & vars(module).keys()]
    return values


def _names_in(code):
    """Return the global and attribute names in a code object and in the functions inside it."""
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*map(_names_in, inner))


@pytest.hookimpl(tryfirst=True)  # before any fixture, whatever its scope
def pytest_runtest_setup(item):
    """Cut the test off from what it has no marker for. Its child processes inherit that."""
    everything = (DOCKER, NETWORK, BROWSER)
    _withheld.update(need for need in everything if not item.get_closest_marker(need.marker))
    scratch = _scratch_folder(item.config)
    if DOCKER in _withheld:
        _isolation.setenv("DOCKER_HOST", f"unix://{scratch}/unmarked.sock")
    if NETWORK in _withheld:
        proxy = f"http://127.0.0.1:{_closed_port(item.config)}"
        variables = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": "127.0.0.1,localhost"}
        # The user's store holds earlier downloads, which would hide the need for the network.
        variables["KMATRIX_CACHE"] = str(scratch / "store")
        for name, value in variables.items():
            _isolation.setenv(name, value)
            _isolation.setenv(name.upper(), value)


@functools.cache
def _scratch_folder(config):
    return config._tmp_path_factory.mktemp("needs")


@functools.cache
def _closed_port(config):
    """Return a loopback port that refuses connections: we hold it, and never listen on it."""
    holder = socket.socket()
    config.add_cleanup(holder.close)
    holder.bind(("127.0.0.1", 0))
    return holder.getsockname()[1]


def _end_isolation():
    _withheld.clear()
    _isolation.undo()


@pytest.fixture(autouse=True)
def _isolated_until_teardown():
    """End the isolation after the test's own fixtures, and before those of a wider scope.

    The session's fixtures are torn down with the last test, and may need what that test does not.
    """
    yield
    _end_isolation()


def pytest_runtest_logfinish():
    # A test that is skipped, or whose module's fixture fails, never gets the fixture above.
    _end_isolation()
