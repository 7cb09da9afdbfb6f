"""Make a Debian root image from the host's mirror, for hosts that cannot pull one."""

import shutil
from functools import partial

from kmatrix.daemon import Build
from kmatrix.host import apt
from kmatrix.host.log import Activity
from kmatrix.images.stages import StageRunner
from kmatrix.store import Store


def obstacle() -> str:
    """Return why this host cannot bootstrap, or an empty string if it can."""
    if not all(map(shutil.which, ("apt-get", "dpkg", "perl"))):
        return "this host has no apt"
    if not apt.debian_mirror():
        return "this host's apt has no Debian mirror, and KMATRIX_DEBIAN_MIRROR is not set"
    return ""


def bootstrap(
    stages: StageRunner, suite: str, cpu: str, tag: str, labels: dict[str, str], activity: Activity
) -> None:
    """Make the image `tag` of a Debian suite.

    The host only unpacks the packages, which needs no root. They are set up inside the build.
    """
    doing = f"bootstrapping Debian {suite}"
    with stages.context() as context:
        with activity.logged(doing, stages.log_path(f"mmdebstrap-{suite}")) as log:
            command = [
                _mmdebstrap(stages.store),
                "--mode=chrootless",
                "--variant=extract",
                f"--architectures={cpu}",
                "--include=?essential",
                "--include=apt,mawk",
                "--skip=check/chrootless,check/qemu,essential/unlink,cleanup/apt/cache",
                f"--setup-hook={_merged_usr(cpu)}",
                *(f"--aptopt={line.rstrip(';')}" for line in apt.settings()),
                suite,
                str(context.path / "root.tar"),
                str(apt.debian_mirror()),
            ]
            apt.run(command, doing, log.write)
        build = Build(context.path, cpu, "bootstrap", labels=labels, tag=tag)
        stages.build(build, f"setting up Debian {suite}", f"bootstrap-{suite}", activity)


def _merged_usr(cpu: str) -> str:
    """Return the shell command that links /bin and its like into /usr.

    bookworm would make these links while it is set up, which fails inside a container.
    """
    folders = "bin sbin lib lib64" if cpu == "amd64" else "bin sbin lib"
    return f'for d in {folders}; do mkdir -p "$1/usr/$d" && ln -s "usr/$d" "$1/$d"; done'


def _mmdebstrap(store: Store) -> str:
    """Return the host's mmdebstrap, or one unpacked into the store. Nothing gets installed."""
    if installed := shutil.which("mmdebstrap"):
        return installed
    unpack = partial(apt.unpack, ["mmdebstrap"], apt.host_suite() or "stable")
    return str(store.ensure("tools", "mmdebstrap", unpack) / "usr/bin/mmdebstrap")
