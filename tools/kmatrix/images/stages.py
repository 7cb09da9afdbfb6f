"""Run one stage of our Dockerfile, on the daemon or on a buildx builder."""

import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.daemon import Build, Daemon, Image, sharing
from kmatrix.errors import BuildError
from kmatrix.host.log import Activity
from kmatrix.images import network
from kmatrix.images.build_context import BuildContext
from kmatrix.images.buildx import BuildxBuilder
from kmatrix.images.layers import Stage
from kmatrix.matrix import dockerfile
from kmatrix.store import Store, digest


@dataclass(frozen=True)
class CacheMount:
    """A cache mount of BuildKit's, in place of the one that all builds share."""

    id: str
    prepare: Callable[[str], None]  # called before a stage mounts it, with that stage's parent


@dataclass(frozen=True)
class StageRunner:
    """Runs builds, and keeps their logs and the tags that they make in the store."""

    daemon: Daemon
    store: Store
    packages_only: bool
    threads: int = 1  # of one build
    builder: BuildxBuilder | None = None  # compiles the wheels in place of the daemon
    cache_mount: CacheMount | None = None  # on the daemon; a builder keeps its own

    def __post_init__(self) -> None:
        sharing.join(self.daemon)

    def log_path(self, name: str) -> Path:
        """Return the path of a log in the store."""
        return self.store.folder("logs") / f"{name}.log"

    def track_tag(self, tag: str) -> None:
        """Remember a tag as made through this store, so that `clean` removes it."""
        name = f"{digest(tag)[:24]}.json"
        if not self.store.path("tags", name).exists():
            self.store.write_json("tags", name, value=tag)

    @contextmanager
    def context(self) -> Iterator[BuildContext]:
        """Yield a new build context with our Dockerfile in it, and delete it afterwards."""
        with self.store.scratch() as scratch:
            # BuildKit trusts sizes and times in a folder whose name it has seen, so each is new.
            context = BuildContext.create(scratch / f"kmatrix-{scratch.name}", self.store)
            context.write("Dockerfile", dockerfile.render({}))
            yield context

    def run(
        self,
        stage: Stage,
        parent: str,
        context: BuildContext,
        activity: Activity,
        *,
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
        output: Path | None = None,
    ) -> None:
        """Build a stage on the image `parent`, into the image `tag` or the folder `output`."""
        image = self.daemon.require(parent)
        builder = self.builder if stage.target == "wheel" else None
        mount = self.cache_mount if stage.has_cache_mount and not builder else None
        if mount:
            mount.prepare(parent)
        mount_id = mount.id if mount else None
        text = dockerfile.render(stage.env, stage.path, stage.entrypoint, cache_mount=mount_id)
        context.write("Dockerfile", text)
        if builder:
            context.write_job(stage, shared_by=builder.at_once)
            start = self._share_with(builder, image, activity)
            doing = f"{stage.doing} on {builder.name}"
        else:
            context.write_job(stage, threads=self.threads)
            start, doing = parent, stage.doing
        build = Build(
            context=context.path,
            cpu=image.cpu,
            target=stage.target,
            arguments={"PARENT": start, "PARENT_USER": image.user},
            labels=labels or {},
            online=stage.online,
            tag=tag,
            output=output,
            builder=builder.name if builder else None,
        )
        try:
            with network.in_memory(stage.index) if stage.online else nullcontext() as secret:
                log_name = f"{stage.target}-{stage.key}"
                self.build(replace(build, secret=secret), doing, log_name, activity)
        except BuildError as error:
            error.shell = self._keep_for_debugging(stage, parent, context)
            raise

    def build(self, build: Build, doing: str, log_name: str, activity: Activity) -> None:
        """Run any `docker build` with a log, and report its progress as `doing`."""
        if build.tag:
            self.track_tag(build.tag)
        try:
            with activity.logged(doing, self.log_path(log_name)) as log:
                config = build.run(log)
        except BuildError as error:
            error.message = f"{doing} failed: {error.message}"
            raise
        if config and build.tag:
            self.note_config(self.daemon.require(build.tag), config)

    def config_digest(self, image: Image) -> str:
        """Return the digest of an image's config, which is the same on every daemon and registry.

        With the containerd store that is not the image's id and is slow to get, so it is cached.
        """
        if image.is_config:
            return image.id
        known = self.store.read_json("configs", _config_note(image))
        return str(known or self.note_config(image, self.daemon.config_digest(image)))

    def note_config(self, image: Image, config: str) -> str:
        """Remember an image's config digest for `config_digest`, and return it."""
        self.store.write_json("configs", _config_note(image), value=config)
        return config

    def _share_with(self, builder: BuildxBuilder, image: Image, activity: Activity) -> str:
        """Push an image to where a builder can pull it, and return its name there."""
        config = self.config_digest(image)
        short = config.removeprefix("sha256:")[:12]
        path = self.log_path(f"push-{short}-{digest(activity.name)[:6]}")
        with activity.logged(f"sharing its base through {builder.repository.name}", path) as log:
            return builder.share(self.daemon, image, config, self.store, log.write)

    def _keep_for_debugging(self, stage: Stage, parent: str, context: BuildContext) -> str:
        """Keep a failed stage's context, and return the command that opens a shell on it."""
        kept = self.store.folder("failed") / f"{stage.target}-{stage.key}"
        shutil.rmtree(kept, ignore_errors=True)
        context.write("again.sh", f"exec sh /kmatrix/steps/{stage.command}\n")
        context.path.rename(kept)
        if (kept / "src").is_dir():
            # The user may try a fix in these files, and they are hard links to the store's own.
            linked = (kept / "src").rename(context.path)
            with suppress(OSError):  # a full disk must not hide why the build failed
                shutil.copytree(linked, kept / "src", symlinks=True)
        command = [
            *("docker", "run", "--rm", "-it", "--user=0"),
            f"--network={'host' if stage.online else 'none'}",
            f"--volume={kept}:/kmatrix:ro",
            *(f"--env={name}={value}" for name, value in stage.env.items()),
            "--entrypoint=bash",
            parent,
        ]
        return f"{shlex.join(command)}  # then: sh /kmatrix/again.sh"


def _config_note(image: Image) -> str:
    return f"{image.id.removeprefix('sha256:')}.json"
