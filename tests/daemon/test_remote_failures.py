"""Which error Docker's output becomes when a registry or a remote builder is involved."""

from pathlib import Path

import pytest

from kmatrix.daemon import build, transfer
from kmatrix.errors import AbsentError, BuildError, DeniedError, DownError, MachineError


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (
            'ERROR: process "/bin/sh wheel.sh" did not complete successfully: exit code: 1',
            BuildError,
        ),
        (
            "ERROR: failed to resolve source metadata for h/k@sha256:0: 401 Unauthorized",
            MachineError,
        ),
        ("ERROR: failed to receive status: rpc error: code = Unavailable desc = EOF", MachineError),
        ('ERROR: process "sh" did not complete successfully: exit code: 137', MachineError),
    ],
)
def test_on_another_builder_only_a_steps_own_exit_is_a_verdict(line, kind):
    error = build.failure([line], Path("log"), online=False, builder="far")
    assert type(error) is kind and (kind is BuildError or "'far'" in error.message)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("manifest for h/denied:t not found: manifest unknown", AbsentError),
        ("pull access denied for h/denied, repository does not exist", DeniedError),
        ("unknown: artifact team/k:t not found", AbsentError),
        ("name unknown: The repository with name 'k' does not exist in the registry", AbsentError),
        ("error from registry: permission_denied: write_package", DeniedError),
        ("error from registry: installation not allowed to Create organization", DeniedError),
        ("toomanyrequests: You have reached your pull rate limit", DownError),
        ("received unexpected HTTP status: 503 Service Unavailable", DownError),
        ("failed to register layer: write /a: no space left on device", MachineError),
    ],
)
def test_a_transfers_failure_is_sorted(line, kind):
    assert type(transfer.failure("h/denied:t", "pulled", line)) is kind
