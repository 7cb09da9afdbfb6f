"""Make exports without building, and check what must always hold of a published repository."""

import gzip
import io
import json
import os
import subprocess
import tarfile
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

from kmatrix.catalog import catalogue
from kmatrix.registry import Repository, digest_of
from kmatrix.store import digest
from tests.support import conda


def opened(name, env):
    """Open a repository with the login and the CA of `env`, which its first request reads."""
    with mock.patch.dict(os.environ, env):
        repo = Repository.open(name, push=True)
        repo.head("catalogue")
    return repo


def first_file(repo, tag):
    """Return the bytes of the first layer under a tag."""
    return repo.blob(repo.manifest(tag).layers[0])


def write_catalogue(repo, cards):
    """Replace a repository's catalogue with one of these cards."""
    listed = catalogue.Catalogue([card.to_json() for card in cards])
    repo.put_artifact(listed.to_artifact(), "catalogue")


def tool(name, *arguments, env, cwd=None):
    """Run another project's tool, such as skopeo or cosign, and return its output."""
    command = [conda.program(name), *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | env, cwd=cwd, text=True, capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def writes(registry, since):
    """Return the registry's requests, from index `since` on, that would change it."""
    return [each for each in registry.requests()[since:] if each[0] not in ("GET", "HEAD")]


def blob_bytes(registry, since):
    """Return how many bytes of blobs were downloaded, by the registry's own log and storage."""
    asked = registry.requests()[since:]
    got = {p.rpartition(":")[2] for m, p, s in asked if (m, s) == ("GET", 200) and "/blobs/" in p}
    blobs = registry.folder / "docker/registry/v2/blobs/sha256"
    return sum((blobs / each[:2] / each / "data").stat().st_size for each in got)


def every_tag_is_whole(repo):
    """Assert that each tag has all its blobs, and each that users pull has passing records.

    Return every tag's digest.
    """
    manifests = {tag: repo.manifest(tag) for tag in repo.tags()}
    records = [json.loads(first_file(repo, tag)) for tag in manifests if tag.startswith("record-")]
    for tag, manifest in manifests.items():
        if manifest.is_index:
            assert all(repo.head(child.digest) for child in manifest.children)
            continue
        assert all(repo.has_blob(blob.digest) for blob in (manifest.config, *manifest.layers))
        if manifest.artifact_type or tag.startswith(("base-", "pushed-", "sha256-")):
            continue
        own = [record for record in records if record["image"] == manifest.config.digest]
        passed = {r["check"] for r in own if any(c["status"] == "passed" for c in r["cases"])}
        assert {"identity", "imports"} <= passed, tag
    if "catalogue" in manifests:
        cards = json.loads(first_file(repo, "catalogue"))["cards"]
        assert all(repo.head(card["manifest"]) for card in cards if card["manifest"])
    return {tag: manifest.digest for tag, manifest in manifests.items()}


@dataclass
class Built:
    """A made-up cell as `build --export` writes it, in format 1 of exports and cards."""

    pin: str
    day: int = 1
    cell: str = "tiny-main-b"
    build: str = ""  # two builds of one pin differ in this
    engines: dict = field(default_factory=dict)  # a version of vllm -> whether it works
    failing: str = ""
    aliases: tuple = ()

    @property
    def fingerprint(self):
        return digest(self.pin)[:12]

    @property
    def layers(self):
        return [_layer("base"), _layer(self.pin + self.build)]

    @property
    def config(self):
        labels = {"kmatrix.fingerprint": self.fingerprint}
        return _config(self.layers, {"Labels": labels, "Env": ["NVIDIA_REQUIRE_CUDA=cuda>=13.0"]})

    @property
    def image(self):
        return digest_of(self.config)

    def record(self, check, cases, environment=None):
        """Return the JSON of a record of this image."""
        return {
            "format": 1,
            "image": self.image,
            "check": check,
            "code": "code",
            "environment": environment or {},
            "created": f"2026-01-{self.day:02}T00:00:00.000000+00:00",
            "seconds": 1.0,
            "cases": cases,
            "notes": [],
            "data": {},
            "log": "",
        }

    def on_gpu(self, status="passed", driver="580"):
        """Return the JSON of a record of kernels that ran on an H100."""
        case = {"name": "gemm", "status": status, "arch": "sm_90a"}
        return self.record("kernels-gpu", [case], {"gpu": "H100", "driver": driver})

    def _records(self):
        for check in ("identity", "imports"):
            status = "failed" if check == self.failing else "passed"
            yield self.record(check, [{"name": "it", "status": status}])
        cases = [{"name": f"vllm-{v}", "status": "passed", "required": False} for v in self.engines]
        cases += [
            {"name": "tiny.f", "status": "failed", "reason": f"vllm-{v}, a.py:1", "required": False}
            for v, works in self.engines.items()
            if not works
        ]
        yield self.record("contract", cases, {"engines": sorted(self.engines)})

    def card(self):
        """Return the JSON of this cell's card."""
        asked = {
            r["check"]: {
                "code": "code",
                "key": f"{r['check']}.{digest(['code', r['environment']])[:16]}",
            }
            for r in self._records()
        }
        return {
            "format": 1,
            **{"cell": self.cell, "library": "tiny", "pin": "main", "base": "b"},
            **{"platform": "cuda", "archs": ["sm_90a"], "aliases": list(self.aliases)},
            **{"fingerprint": self.fingerprint, "image": self.image},
            "engines": [
                {"name": f"vllm-{v}", "package": "vllm", "version": v} for v in self.engines
            ],
            "required": ["identity", "imports"],
            "asked": asked | {"kernels-gpu": {"code": "code"}},
            "records": list(self._records()),
            "created": f"2026-01-{self.day:02}T00:00:00.000000+00:00",
        }

    def export(self, folder: Path, *more_records):
        """Write the export into a folder, and return the folder."""
        (folder / "blobs").mkdir(parents=True, exist_ok=True)
        base = _config(self.layers[:1], {})
        packed = {digest_of(layer): gzip.compress(layer, mtime=0) for layer in self.layers}
        for content in (self.config, base, *packed.values()):
            (folder / "blobs" / digest_of(content)[7:]).write_bytes(content)
        value = {
            **{"format": 1, "name": self.cell, "card": self.card(), "image": self.image},
            **{"base_key": "b" * 12, "base": digest_of(base)},
            "records": [{"record": r, "log": "a log"} for r in (*self._records(), *more_records)],
            "layers": {
                key: {"digest": digest_of(each), "size": len(each), "compression": "gzip"}
                for key, each in packed.items()
            },
        }
        (folder / f"cell-{self.cell}.kmatrix.json").write_text(json.dumps(value))
        return folder


def _layer(text):
    """Return a tar archive whose bytes depend only on the text."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(digest(text)))
    return buffer.getvalue()


def _config(layers, settings):
    """Return the bytes of an image's config."""
    rootfs = {"type": "layers", "diff_ids": list(map(digest_of, layers))}
    value = {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": rootfs}
    return json.dumps(value).encode()
