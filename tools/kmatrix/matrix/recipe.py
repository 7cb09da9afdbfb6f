"""recipe.yaml: all that we know of one library, found in that library's folder."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import PositiveFloat, model_validator

from kmatrix.errors import InputError
from kmatrix.matrix import values as v
from kmatrix.matrix.document import Document
from kmatrix.matrix.library import PortableRecipe
from kmatrix.matrix.schema import Check, Platform, Version
from kmatrix.resources import DOCKER, hash_files


class Memory(v.Model):
    build: PositiveFloat = 2
    prebuild: PositiveFloat = 16


class Cache(v.Model):
    variable: v.Variable | None = None
    folder: v.Inside | None = None
    files: v.Inside

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.variable is None) == (self.folder is None):
            raise ValueError("needs exactly one of `variable` and `folder`")
        return self


class RecipeFile(v.Model):
    version: Version
    platform: Platform
    module: v.Variable
    owns: v.Many[v.Variable] = ()
    arch_variable: v.Variable | None = None
    build_requires: v.Many[v.Requirement] = ()
    prebuild_requirements: v.Line | None = None
    carried: dict[v.Inside, v.Inside] = {}
    warm_early: bool = False
    scratch: v.Many[v.Inside] = ()
    requires: v.Many[v.Requirement] = ()
    env: v.Environment = {}
    memory: Memory = Memory()
    required: v.Many[Check] = ("identity", "linkage", "imports")
    preload: v.Many[v.Word] = ()
    ahead: v.Many[v.Word] = ()
    core: v.Many[v.Word] = ()
    timeouts: dict[Check, PositiveFloat] = {}
    vendored: v.Many[v.Word] = ()
    caches: dict[v.Name, Cache] = {}


@dataclass(frozen=True)
class Recipe:
    name: str
    folder: Path
    spec: RecipeFile

    @classmethod
    def read(cls, folder: Path) -> "Recipe":
        spec = Document.read(folder / "recipe.yaml").validate(RecipeFile)
        if not (folder / "build.sh").is_file():
            raise InputError(f"{folder}: the recipe has no build.sh", hint="see docs/libraries.md")
        return cls(folder.name, folder, spec)

    @cached_property
    def files(self) -> dict[str, str]:
        """The hash of each file but recipe.yaml, whose keys are hashed where they matter."""
        return {k: h for k, h in hash_files(self.folder).items() if k != "recipe.yaml"}

    @cached_property
    def build_files(self) -> dict[str, str]:
        return {k: h for k, h in self.files.items() if not k.startswith("checks/")}

    @property
    def modules(self) -> list[str]:
        return [self.spec.module, *self.spec.owns]

    @cached_property
    def library(self) -> PortableRecipe:
        return PortableRecipe(self.name, self.folder, self.files, self.spec.model_dump(mode="json"))


def recipe_folders(beside: Path) -> dict[str, Path]:
    """Every recipe by name. One beside the user's matrix hides ours."""
    roots = (DOCKER / "libraries", beside / "docker" / "libraries")
    return {file.parent.name: file.parent for root in roots for file in root.glob("*/recipe.yaml")}
