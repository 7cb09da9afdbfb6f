"""Make an SBOM with syft and a signature with cosign. Both read the image from the registry."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.errors import InputError, MachineError
from kmatrix.host import process
from kmatrix.registry import Artifact, Descriptor, Layer

SPDX = "application/spdx+json"
_SECONDS = 3 * 3600
# Nothing goes to Sigstore's public log, which would name a private repository for ever.
_SIGN_FLAGS = ("--use-signing-config=false", "--tlog-upload=false", "--new-bundle-format=false")
_VERIFY_FLAGS = ("--insecure-ignore-tlog=true", "--new-bundle-format=false")


def require_program(program: str, flag: str) -> None:
    """Raise MachineError if the program that a flag needs is not installed."""
    if not shutil.which(program):
        message = f"{flag} needs {program}, which is not on PATH"
        raise MachineError(message, hint=f"install {program}")


def make_sbom(reference: str, subject: Descriptor) -> Artifact:
    """Scan a published image, and return its SPDX document as an artifact."""
    command = ["syft", "scan", f"registry:{reference}", "--output=spdx-json"]
    document = _run(command, env={"SYFT_CHECK_FOR_APP_UPDATE": "false"})
    return Artifact(SPDX, [Layer(document, SPDX, "sbom.spdx.json")], subject)


@dataclass(frozen=True)
class Signer:
    """Signs published images with one cosign key."""

    key: str  # as cosign takes it: a file, env://NAME or a KMS address
    public_key: Path

    @classmethod
    def open(cls, key: str, scratch: Path) -> "Signer":
        """Return a signer, or raise before anything is uploaded if the key cannot be used."""
        require_program("cosign", "--sign")
        done = process.run(["cosign", "public-key", f"--key={key}"], timeout=120)
        if not done.ok:
            # Neither the key nor cosign's words are quoted: it may be the key's own text.
            hint = "give a file, env://NAME or a KMS address, and its password in COSIGN_PASSWORD"
            raise InputError("--sign: cosign cannot read the key", hint=hint)
        public_key = scratch / "cosign.pub"
        public_key.write_bytes(done.stdout)
        return cls(key, public_key)

    def has_signed(self, reference: str) -> bool:
        """Return whether the image has a valid signature by this key."""
        command = [*_cosign("verify", _VERIFY_FLAGS), f"--key={self.public_key}", reference]
        return process.run(command, timeout=600).ok

    def sign(self, reference: str) -> None:
        """Sign an image. cosign stores the signature in its repository."""
        _run([*_cosign("sign", _SIGN_FLAGS), "--yes", f"--key={self.key}", reference], env={})


def _cosign(verb: str, flags: Sequence[str]) -> list[str]:
    """Return a cosign command with those of the flags that the installed version knows.

    A version that lacks one of them already behaves as the flag asks.
    """
    command = ["cosign", verb]
    known = [flag for flag in flags if process.run([*command, flag, "--help"], timeout=60).ok]
    return [*command, *known]


def _run(command: Sequence[str], env: dict[str, str]) -> bytes:
    """Run a program and return its output. Raise MachineError if it fails."""
    done = process.run(command, timeout=_SECONDS, env=env)
    if not done.ok:
        cause = " ".join(done.stderr.splitlines()[-3:])
        raise MachineError(f"{command[0]} failed: {cause}", hint="no tag has moved; publish again")
    return done.stdout
