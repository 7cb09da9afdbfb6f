"""Identify and provide a base's root image.

A root comes from a registry by digest, is a local image, is bootstrapped from a Debian mirror, or
is built from a stage of the user's own Dockerfile.
"""

from contextlib import suppress

from kmatrix.daemon import Build, Daemon, Image
from kmatrix.daemon.build import pull
from kmatrix.errors import InputError, MachineError, UnreachableError
from kmatrix.host.log import Activity
from kmatrix.images import bootstrap, origin
from kmatrix.images.labels import BASE_LAYER
from kmatrix.images.layers import BASES
from kmatrix.images.origin import Root, debian_suite, repository
from kmatrix.images.stages import StageRunner
from kmatrix.images.user_dockerfile import UserDockerfile
from kmatrix.matrix import keys
from kmatrix.matrix.cells import REPOSITORY
from kmatrix.matrix.schema import Base
from kmatrix.registry import Reference
from kmatrix.store import digest


def tag_of(base: Base, root: Root) -> str:
    """Return the local tag that a root image is kept under."""
    return f"{BASES}:root-{digest([root.identity, base.cpu])[:12]}"


def find_root(daemon: Daemon, base: Base, root: Root, tag: str | None = None) -> Image | None:
    """Return the image under a root's local tag, if it really is that root."""
    image = daemon.image(tag or tag_of(base, root))
    if not image or not image.is_complete:  # `Daemon.require` explains that to whoever uses it
        return image
    digests = [name.partition("@")[2] for name in image.digests]
    return image if root.identity in (image.id, image.labels.get(BASE_LAYER), *digests) else None


def learn_triggers(stages: StageRunner, dockerfile: UserDockerfile) -> bool:
    """Note the ONBUILD instructions of a Dockerfile's images. Return whether it lacked any."""
    is_news = False
    for name in dockerfile.images:
        if image := None if "$" in name else stages.daemon.image(name):
            origin.note_triggers(stages.store, name, list(image.triggers))
            is_news |= list(image.triggers) != dockerfile.triggers[name]
    return is_news


def identify_built(stages: StageRunner, dockerfile: UserDockerfile) -> Root:
    """Return the root that a Dockerfile makes now. That depends on the local images in its FROM."""
    local = {}
    for name in dockerfile.images:
        image = None if "$" in name or "@" in name else stages.daemon.image(name)
        if image and not _was_pulled(stages, name, image):
            local[name] = image.id
    return Root("dockerfile", digest([dockerfile.key, local])[:12] if local else dockerfile.key)


def _was_pulled(stages: StageRunner, name: str, image: Image) -> bool:
    """Return whether a local image is known to have come from the registry in its name."""
    digests = [each for each in image.digests if _in_full(each) == _in_full(name)]
    if not digests or _in_full(name) == _in_full(REPOSITORY):
        return False
    if image.is_config or origin.is_noted_as_pulled(stages.store, image.id):
        return True
    # The containerd store also gives digests to images that no registry has ever seen.
    with suppress(UnreachableError, InputError):
        _registry_digest(stages, digests[0])
        origin.note_as_pulled(stages.store, image.id)
        return True
    return False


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
        obstacle = "" if find_root(stages.daemon, base, root) else bootstrap.obstacle()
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
    with suppress(UnreachableError, InputError):
        if _was_pulled(stages, name, local):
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
        if find_root(stages.daemon, base, root):
            return tag
        if dockerfile:
            _build_user_stage(stages, base, root, dockerfile, activity)
        elif root.kind == "bootstrapped":
            suite = debian_suite(str(base.image))
            assert suite
            bootstrap.bootstrap(stages, suite, base.cpu, tag, {BASE_LAYER: root.identity}, activity)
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
    stages: StageRunner, base: Base, root: Root, dockerfile: UserDockerfile, activity: Activity
) -> None:
    spec = base.dockerfile
    assert spec
    # Pulled first: BuildKit 0.8 cannot pull over a private CA, and this way a failure is a skip.
    for name in dockerfile.images:
        if "$" not in name and not stages.daemon.image(name):
            _pull(stages, name, base.cpu, activity)
            origin.note_as_pulled(stages.store, stages.daemon.require(name).id)
    if learn_triggers(stages, dockerfile):  # of an image that was pulled only now
        message = f"{spec.path} starts from an image with ONBUILD steps, which its key lacks so far"
        raise MachineError(message, hint="run this again, now that they are known")
    with stages.store.scratch() as scratch:
        # BuildKit trusts sizes and times in a folder whose name it has seen, so each is new.
        context = scratch / f"kmatrix-{scratch.name}"
        dockerfile.context.copy_to(context)
        (scratch / "Dockerfile").write_bytes(dockerfile.content)
        (scratch / "Dockerfile.dockerignore").write_text("# The copy has no ignored file.\n")
        build = Build(
            context=context,
            cpu=base.cpu,
            target=spec.target,
            dockerfile=scratch / "Dockerfile",
            arguments=spec.args,
            labels={BASE_LAYER: root.identity},
            online=True,
            fresh=base.epoch > 0,
            tag=tag_of(base, root),
        )
        stages.build(build, f"building {spec.path}", f"root-{root.identity}", activity)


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
