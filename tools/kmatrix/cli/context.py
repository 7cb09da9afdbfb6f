"""The global options, and where output goes."""

import argparse
import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from kmatrix.console.text import paint, plain
from kmatrix.errors import KmatrixError
from kmatrix.store import Store

if TYPE_CHECKING:
    from kmatrix.images.stages import StageRunner
    from kmatrix.project.project import Project


@dataclass(frozen=True)
class CommandContext:
    json: bool = False
    matrix: Path = field(default_factory=lambda: Path("matrix.yaml"))
    packages_only: bool = False
    is_named: bool = False  # the matrix, by -f

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> "CommandContext":
        switched_on = os.environ.get("KMATRIX_PACKAGES_ONLY", "").lower() not in ("", "0", "false")
        return cls(
            json=getattr(args, "json", False),
            matrix=getattr(args, "file", cls().matrix),
            packages_only=getattr(args, "packages_only", switched_on),
            is_named="file" in args,
        )

    @property
    def store(self) -> Store:
        return Store.default()

    @property
    def stream(self) -> TextIO:
        """Where text for people goes."""
        return sys.stderr if self.json else sys.stdout

    @property
    def has_matrix(self) -> bool:
        """For commands that need none. One that -f names must not be passed over in silence."""
        return self.is_named or self.matrix.exists()

    def project(self) -> "Project":
        from kmatrix.project.project import Project

        return Project.open(self.matrix, self.store, packages_only=self.packages_only)

    def stage_runner(self) -> "StageRunner":
        """For work on one image at a time."""
        from kmatrix.build.preflight import choose_parallelism
        from kmatrix.daemon import Daemon
        from kmatrix.images.stages import StageRunner

        daemon = Daemon.connect()
        return StageRunner(
            daemon, self.store, self.packages_only, choose_parallelism(daemon, [], 1)[1]
        )

    def say(self, text: str) -> None:
        print(plain(text), file=sys.stderr, flush=True)

    def show(self, text: str, document: Any) -> None:
        """A command's result, in both forms."""
        if text:
            print(text, file=self.stream, flush=True)
        if self.json:
            print(json.dumps(document, indent=1), flush=True)

    def complain(self, error: KmatrixError) -> None:
        print(f"{paint('error', sys.stderr)}: {plain(str(error))}", file=sys.stderr, flush=True)

    def fail(self, error: KmatrixError) -> int:
        self.complain(error)
        self.show("", {"error": {"message": error.message, "hint": error.hint}})
        return error.exit_status
