"""Identify and provide a base's root image.

A root comes from a registry by digest, is a local image, is bootstrapped from a Debian mirror, or
is built from a stage of the user's own Dockerfile.
"""

from contextlib import suppress

from kmatrix.daemon import Build, Image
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
    """Return the local tag that a root image is kept under."""
    return f"{BASES}:root-{digest([root.identity, base.cpu])[:12]}"


def identify(stages: StageRunner, base: Base, locked: str | None) -> Root:
    """Decide which image a base's `image` means on this machine, without pulling it.

    `locked` is its digest, if the lock or the name itself has one. A Debian image that cannot be
    reached means a bootstrapped one.
    """
    assert base.image
    try:
        if locked:
            return _locked_root(stages, base, base.image, locked)
        return _unlocked_root(stages, base.image)
    except UnreachableError as error:
        suite = debian_suite(base.image)
        if not suite:
            raise
        root = Root("bootstrapped", keys.bootstrap_key(suite, base.cpu, base.epoch))
        obstacle = "" if stages.daemon.image(tag_of(base, root)) else bootstrap.obstacle()
        if obstacle:
            message = f"{error.message}; nor can it be bootstrapped: {obstacle}"
            raise UnreachableError(message) from error
        return root


def _locked_root(stages: StageRunner, base: Base, name: str, locked: str) -> Root:
    """Return the root with a known digest. Raise UnreachableError if a bootstrap must stand in."""
    root = Root("registry", locked)
    pinned = f"{repository(name)}@{locked}"
    # Only Debian has a stand-in, so only for Debian is it worth asking before the pull.
    if debian_suite(name) and not any(map(stages.daemon.image, (tag_of(base, root), pinned))):
        _registry_digest(stages, pinned)
    return root


def _unlocked_root(stages: StageRunner, name: str) -> Root:
    """Return what a tag means now: the registry's image, unless it is only a local one."""
    local = stages.daemon.image(name)
    if not local:
        return Root("registry", _registry_digest(stages, name))
    # The containerd store also gives digests to images that no registry has ever seen, so only
    # the registry can say whether this one came from there.
    with suppress(UnreachableError, InputError):
        digests = [each for each in local.digests if _in_full(each) == _in_full(name)]
        if digests and _registry_digest(stages, digests[0]):
            return Root("registry", _registry_digest(stages, name))
    return Root("local", local.id)


def _in_full(name: str) -> str:
    """Return an image's whole repository, since the daemon shortens those of Docker Hub."""
    return Reference.parse(name).repository


def provide(
    stages: StageRunner,
    base: Base,
    root: Root,
    dockerfile: UserDockerfile | None,
    activity: Activity,
) -> str:
    """Pull or build a root image if it is missing, and return its local tag.

    A local tag is the one kind of name that every BuildKit takes in FROM.
    """
    tag = tag_of(base, root)
    with stages.store.lock("image", tag):
        if stages.daemon.image(tag):
            return tag
        if dockerfile:
            _build_user_stage(stages, base, dockerfile, tag, activity)
        elif root.kind == "bootstrapped":
            suite = debian_suite(str(base.image))
            assert suite
            bootstrap.bootstrap(stages, suite, base.cpu, tag, activity)
        else:
            image = _existing_image(stages, base, root, activity)
            stages.track_tag(tag)
            stages.daemon.tag(image, tag)
    return tag


def _existing_image(stages: StageRunner, base: Base, root: Root, activity: Activity) -> Image:
    """Return a local root, or one from a registry after pulling it if necessary."""
    name = root.identity
    if root.kind == "registry":
        name = f"{repository(str(base.image))}@{root.identity}"
        present = stages.daemon.image(name)
        if not present or present.cpu != base.cpu:  # one digest may stand for several CPUs
            _pull(stages, name, base.cpu, activity)
    image = stages.daemon.require(name)
    if image.cpu not in ("", base.cpu):
        message = f"{base.image} is for {image.cpu}, but its base says {base.cpu}"
        raise InputError(message, hint="set the base's `cpu`")
    return image


def _build_user_stage(
    stages: StageRunner, base: Base, dockerfile: UserDockerfile, tag: str, activity: Activity
) -> None:
    spec = base.dockerfile
    assert spec
    # Pulled first: BuildKit 0.8 cannot pull over a private CA, and this way a failure is a skip.
    for name in dockerfile.images:
        if "$" not in name and not stages.daemon.image(name):
            _pull(stages, name, base.cpu, activity)
    build = Build(
        context=dockerfile.context,
        cpu=base.cpu,
        target=spec.target,
        dockerfile=dockerfile.path,
        arguments=spec.args,
        online=True,
        fresh=base.epoch > 0,
        tag=tag,
    )
    stages.build(build, f"building {spec.path}", f"root-{dockerfile.key}", activity)


def _registry_digest(stages: StageRunner, name: str) -> str:
    _refuse_if_packages_only(stages, name)
    return stages.daemon.registry_digest(name)


def _pull(stages: StageRunner, name: str, cpu: str, activity: Activity) -> None:
    _refuse_if_packages_only(stages, name)
    with activity.logged(f"pulling {name}", stages.log_path(f"pull-{digest(name)[:12]}")) as log:
        pull(name, cpu, log)
    stages.track_tag(name)


def _refuse_if_packages_only(stages: StageRunner, name: str) -> None:
    if stages.packages_only:
        raise UnreachableError(f"{name} is not pulled with --packages-only")
