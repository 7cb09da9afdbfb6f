"""The keys of matrix.yaml. Run this module to print the JSON Schema."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from kmatrix.matrix import values as v
from kmatrix.matrix.library import ARCHS, is_arch
from kmatrix.records import CHECKS

Platform = Literal["rocm", "cuda"]
CUDA_HOME = "/usr/local/cuda"


def _version(number: int) -> int:
    if number != 1:
        raise ValueError(f"this release reads format 1, not {number}\nupgrade kmatrix")
    return number


def _check(name: str) -> str:
    if name not in CHECKS:
        raise ValueError(f"there is no check {name!r}\nchoose from: {', '.join(CHECKS)}")
    return name


Version = Annotated[int, AfterValidator(_version)]
Check = Annotated[str, AfterValidator(_check)]


def _key(description: str, default: Any = ...) -> Any:
    return Field(default, description=description)


class Dockerfile(v.Model):
    path: v.Line = _key("Your Dockerfile, relative to this file.")
    target: v.Word | None = _key("The stage to build; the last one if absent.", None)
    args: dict[v.Variable, v.Text] = _key("Build arguments.", {})
    context: v.Line | None = _key("The build context; the Dockerfile's folder if absent.", None)


# `Base` and `Pin` are dumped on their own. Built at once, they are not built again for the file.
class Base(v.Model, defer_build=False):
    platform: Platform
    image: v.Image | None = _key("The root image: in a registry, or local.", None)
    dockerfile: Dockerfile | None = _key("A stage of your own Dockerfile, as the root.", None)
    archs: v.Many[v.Word] = _key("GPU targets, such as gfx942 or sm_90a.")
    apt: v.Many[v.Word] = _key("Packages to add with apt.", ())
    apt_suites: v.Many[v.Suite] = _key("More suites of the image's mirror, for NAME/SUITE.", ())
    pip: v.Many[v.Requirement] = _key("Requirements to add with pip.", ())
    pip_toolkit: bool = _key("Lay out pip's CUDA toolkit at /usr/local/cuda.", False)
    index: v.Url | None = _key("An index for `pip`, searched beside your own.", None)
    env: v.Environment = _key("Variables to set, exactly as typed.", {})
    path: v.Many[v.Line] = _key("Folders to put in front of PATH.", ())
    run: v.Many[v.Text] = _key("Shell commands, run as root after apt and pip.", ())
    cpu: Literal["amd64", "arm64"] = "amd64"
    toolchain: bool = _key("This base's torch cannot drive its GPU.", False)
    epoch: int = _key("Raise it to build the base again with today's apt packages.", 0)

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.image is None) == (self.dockerfile is None):
            raise ValueError("needs exactly one of `image` and `dockerfile`")
        example = ARCHS[self.platform][1]
        if not self.archs or len(set(self.archs)) < len(self.archs):
            raise ValueError(f"`archs` must name each target once\nfor example [{example}]")
        for arch in self.archs:
            if not is_arch(self.platform, arch):
                raise ValueError(f"{arch!r} is not a {self.platform} arch\nfor example [{example}]")
        if self.apt_suites and not self.apt:
            raise ValueError("`apt_suites` needs `apt`\nname each package there as NAME/SUITE")
        if self.pip_toolkit and self.platform != "cuda":
            raise ValueError("`pip_toolkit` lays out a CUDA toolkit, and this is a rocm base")
        return self

    @property
    def all_env(self) -> dict[str, str]:
        """Return `env` together with the variables that other keys imply."""
        return {"CUDA_HOME": CUDA_HOME, **self.env} if self.pip_toolkit else self.env

    @property
    def all_path(self) -> tuple[str, ...]:
        """Return `path` together with the folders that other keys imply."""
        return (*self.path, f"{CUDA_HOME}/bin") if self.pip_toolkit else self.path

    @property
    def commands(self) -> tuple[str, ...]:
        """Return the shell commands that follow pip: `run`, and those that other keys imply."""
        if not self.pip_toolkit:
            return self.run
        lay_out = f"python3 -B /kmatrix/steps/pip_toolkit.py {CUDA_HOME}"
        # `run` may use the toolkit, and it may also replace some of its wheels.
        return (lay_out, *self.run, lay_out) if self.run else (lay_out,)


class Origin(v.Model):
    """Where a source tree comes from."""

    git: v.Location | None = _key("A git repository.", None)
    commit: v.Commit | None = _key("A commit's SHA, full or short.", None)
    ref: v.Ref | None = _key("A tag or a branch. The lock keeps its commit.", None)
    pypi: v.Release | None = _key("NAME==VERSION on your package index.", None)
    format: Literal["sdist", "wheel"] | None = _key("Which `pypi` file to take.", None)
    wheel: v.Location | None = _key("A wheel's URL or path.", None)
    sha256: v.Sha256 | None = _key("The hash that `wheel` must have.", None)
    path: v.Line | None = _key("A folder or an archive, hashed on each run.", None)
    patches: v.Many[v.Line] = _key("Patch files, applied in order after `reverts`.", ())
    reverts: v.Many[v.Commit] = _key("Commits to revert, in order.", ())

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        given = [key for key in ("commit", "ref", "pypi", "wheel", "path") if getattr(self, key)]
        if len(given) != 1:
            found = f", not {' and '.join(given)}" if given else ""
            raise ValueError(f"needs exactly one of commit, ref, pypi, wheel and path{found}")
        only_with = {
            "git": ("commit", "ref"),
            "reverts": ("commit", "ref"),
            "format": ("pypi",),
            "sha256": ("wheel",),
            "patches": ("commit", "ref", "pypi", "path"),
        }
        for key, kinds in only_with.items():
            if getattr(self, key) and given[0] not in kinds:
                raise ValueError(f"`{key}` goes with {' or '.join(kinds)}, not with {given[0]}")
        if self.patches and self.format == "wheel":
            raise ValueError("a wheel cannot be patched\nuse `format: sdist`")
        return self


class Excuse(v.Model):
    check: Check
    case: v.Line = _key("The failing case's name, or a glob.")
    reason: v.Text


class Warm(v.Model):
    shapes: dict[v.Variable, v.Many[dict[v.Variable, v.Many[PositiveInt]]]] = _key(
        "By kernel: sets of sizes, each a number or a list.", {}
    )
    cache: v.Line | None = _key("A folder of compiled kernels, in place of compiling them.", None)

    @model_validator(mode="after")
    def _something(self) -> Self:
        if not self.shapes and not self.cache:
            raise ValueError("needs `shapes`, `cache` or both")
        return self


class Pin(Origin, defer_build=False):
    vendored: v.Dotted | None = _key("The package inside that wheel which is the library.", None)
    bases: v.Many[v.Line] = _key("Names or globs; all bases of the platform if absent.", ())
    env: v.Environment = _key("Variables for the build and the image.", {})
    pip: v.Many[v.Requirement] = _key("Requirements for the build and the image.", ())
    prebuild: v.AllOrSome = _key("Compile all kernels into the wheel, or these modules.", False)
    serves: v.Many[v.Line] = _key("The engines that this pin must work with.", ())
    follow: v.Line | None = _key("What `bump` tries: a branch, or a glob of tags.", None)
    warm: Warm | None = _key("Compiled kernels to ship in a top layer.", None)
    excuses: v.Many[Excuse] = _key("Known failures that do not fail the cell.", ())

    @model_validator(mode="after")
    def _vendored_in_a_wheel(self) -> Self:
        is_wheel = (self.pypi or self.wheel) and self.format != "sdist" and not self.patches
        if self.vendored and not is_wheel:
            hint = "use it with `pypi` or `wheel`, and without `patches` or `format: sdist`"
            raise ValueError(f"`vendored` takes a package out of a wheel\n{hint}")
        return self

    @property
    def prebuild_modules(self) -> list[str]:
        """Return the modules that `prebuild` lists. There are none if it is only true or false."""
        return [] if isinstance(self.prebuild, bool) else sorted(set(self.prebuild))


class Library(v.Model):
    git: v.Location | None = _key("The repository of pins that name none.", None)
    pins: dict[v.Name, Pin]


class Exclusion(v.Model):
    cell: v.Line = _key("A cell's name, or a glob.")
    reason: v.Text


class MatrixFile(v.Model):
    """A kmatrix build matrix."""

    version: Version
    repository: v.Image | None = _key("The registry repository of this matrix's images.", None)
    aliases: dict[v.Name, v.Line] = _key("More tags to publish, each with its cell's name.", {})
    default: v.Many[v.Line] = _key("The cells built when none is named; all if absent.", ())
    bases: dict[v.Name, Base]
    libraries: dict[v.Name, Library] = _key("By the name of their recipe.")
    engines: dict[v.Name, Origin] = {}
    exclude: v.Many[Exclusion] = ()


def json_schema() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(schema | MatrixFile.model_json_schema(), indent=1) + "\n"


if __name__ == "__main__":
    print(json_schema(), end="")
