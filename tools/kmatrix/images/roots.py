"""A base's root image: from a registry by digest, local, bootstrapped, or the user's own stage."""

from kmatrix.daemon import Build
from kmatrix.daemon.build import pull
from kmatrix.errors import InputError, UnreachableError
from kmatrix.host.log import Activity
from kmatrix.images import bootstrap
from kmatrix.images.layers import BASES
from kmatrix.images.origin import Root, debian_suite, repository
from kmatrix.images.stages import StageRunner
from kmatrix.images.user_dockerfile import UserDockerfile
from kmatrix.matrix import keys
from kmatrix.matrix.schema import Base
from kmatrix.registry import Reference
from kmatrix.store import digest


def tag_of(base: Base, root: Root) -> str:
    return f"{BASES}:root-{digest([root.identity, base.cpu])[:12]}"


def identify(stages: StageRunner, base: Base, locked: str | None) -> Root:
    """Decide which image a base's `image` means on this machine, without pulling it."""
    assert base.image
    try:
        return _in_registry_or_here(stages, base, base.image, locked)
    except UnreachableError as error:
        suite = debian_suite(base.image)
        if not suite:
            raise
        root = Root("bootstrapped", keys.bootstrap_key(suite, base.cpu, base.epoch))
        if not stages.daemon.image(tag_of(base, root)) and (obstacle := bootstrap.obstacle()):
            raise UnreachableError(
                f"{error.message}; nor can it be bootstrapped: {obstacle}"
            ) from error
        return root


def _in_registry_or_here(stages: StageRunner, base: Base, name: str, locked: str | None) -> Root:
    daemon = stages.daemon
    if locked:
        root = Root("registry", locked)
        pinned = f"{repository(name)}@{locked}"
        if debian_suite(name) and not (daemon.image(tag_of(base, root)) or daemon.image(pinned)):
            _ask_registry(stages, pinned)  # if that fails, a bootstrap stands in
        return root
    if local := daemon.image(name):
        # The containerd store gives digests to images that no registry has ever seen.
        try:
            own = [each for each in local.digests if _in_full(each) == _in_full(name)]
            if own and _ask_registry(stages, own[0]):
                return Root("registry", _ask_registry(stages, name))
        except (UnreachableError, InputError):
            pass
        return Root("local", local.id)
    return Root("registry", _ask_registry(stages, name))


def _in_full(name: str) -> str:
    """The daemon says `debian` of what was pulled as `docker.io/library/debian`."""
    return Reference.parse(name).repository


def _ask_registry(stages: StageRunner, name: str) -> str:
    _may_pull(stages, name)
    return stages.daemon.registry_digest(name)


def _may_pull(stages: StageRunner, name: str) -> None:
    if stages.packages_only:
        raise UnreachableError(f"{name} is not pulled with --packages-only")


def _pull(stages: StageRunner, name: str, cpu: str, activity: Activity) -> None:
    _may_pull(stages, name)
    with activity.logged(f"pulling {name}", stages.log_path(f"pull-{digest(name)[:12]}")) as log:
        pull(name, cpu, log)
    stages.track_tag(name)


def provide(
    stages: StageRunner, base: Base, root: Root, stage: UserDockerfile | None, activity: Activity
) -> str:
    """Have the root under a local tag, which is the one kind of name that every BuildKit takes."""
    tag, daemon = tag_of(base, root), stages.daemon
    with stages.store.lock("image", tag):
        if daemon.image(tag):
            return tag
        if stage:
            _build_stage(stages, base, stage, tag, activity)
        elif root.kind == "bootstrapped":
            bootstrap.bootstrap(
                stages, debian_suite(str(base.image)) or "", base.cpu, tag, activity
            )
        else:
            name = root.identity
            if root.kind == "registry":
                name = f"{repository(str(base.image))}@{root.identity}"
                if not (present := daemon.image(name)) or present.cpu != base.cpu:
                    _pull(stages, name, base.cpu, activity)
            image = daemon.require(name)
            if image.cpu not in ("", base.cpu):
                message = f"{base.image} is for {image.cpu}, but its base says {base.cpu}"
                raise InputError(message, hint="set the base's `cpu`")
            stages.track_tag(tag)
            daemon.tag(image, tag)
    return tag


def _build_stage(
    stages: StageRunner, base: Base, stage: UserDockerfile, tag: str, activity: Activity
) -> None:
    assert base.dockerfile
    # Pulled first: BuildKit 0.8 cannot pull over a private CA, and this way a failure is a skip.
    for name in stage.images:
        if "$" not in name and not stages.daemon.image(name):
            _pull(stages, name, base.cpu, activity)
    spec = base.dockerfile
    build = Build(
        stage.context,
        base.cpu,
        spec.target,
        stage.path,
        spec.args,
        online=True,
        fresh=base.epoch > 0,
        tag=tag,
    )
    stages.build(build, f"building {spec.path}", f"root-{stage.key}", activity)
