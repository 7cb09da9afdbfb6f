"""An SBOM by syft and a signature by cosign. Both read the image from the registry."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kmatrix.errors import InputError, MachineError
from kmatrix.host import process
from kmatrix.registry import Artifact, Descriptor, Layer

SPDX = "application/spdx+json"
_SECONDS = 3 * 3600
# Nothing goes to Sigstore's public log, which would name a private repository for ever.
_OFFLINE = ("--use-signing-config=false", "--tlog-upload=false", "--new-bundle-format=false")
_VERIFY = ("--insecure-ignore-tlog=true", "--new-bundle-format=false")


def require(program: str, flag: str) -> None:
    if not shutil.which(program):
        raise MachineError(
            f"{flag} needs {program}, which is not on PATH", hint=f"install {program}"
        )


def sbom(reference: str, subject: Descriptor) -> Artifact:
    command = ["syft", "scan", f"registry:{reference}", "--output=spdx-json"]
    document = _run(command, env={"SYFT_CHECK_FOR_APP_UPDATE": "false"})
    return Artifact(SPDX, [Layer(document, SPDX, "sbom.spdx.json")], subject)


@dataclass(frozen=True)
class Signer:
    key: str  # as cosign takes it: a file, env://NAME or a KMS address
    scratch: Path

    @cached_property
    def public_key(self) -> Path:
        done = process.run(["cosign", "public-key", f"--key={self.key}"], timeout=120)
        if not done.ok:
            # Neither the key nor cosign's words are quoted: it may be the key's own text.
            hint = "give a file, env://NAME or a KMS address, and its password in COSIGN_PASSWORD"
            raise InputError("--sign: cosign cannot read the key", hint=hint)
        (path := self.scratch / "cosign.pub").write_bytes(done.stdout)
        return path

    def has_signed(self, reference: str) -> bool:
        command = [*_cosign("verify", _VERIFY), f"--key={self.public_key}", reference]
        return process.run(command, timeout=600).ok

    def sign(self, reference: str) -> None:
        _run([*_cosign("sign", _OFFLINE), "--yes", f"--key={self.key}", reference], env={})


def _cosign(verb: str, flags: Sequence[str]) -> list[str]:
    """Without the flags that an older cosign lacks; it then behaves as they ask."""
    command = ["cosign", verb]
    return [*command, *(f for f in flags if process.run([*command, f, "--help"], timeout=60).ok)]


def _run(command: Sequence[str], env: dict[str, str]) -> bytes:
    done = process.run(command, timeout=_SECONDS, env=env)
    if not done.ok:
        cause = " ".join(done.stderr.splitlines()[-3:])
        raise MachineError(f"{command[0]} failed: {cause}", hint="no tag has moved; publish again")
    return done.stdout
