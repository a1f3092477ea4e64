"""Installs a package where it does no harm, and drives the program that it delivers."""
import pathlib
import subprocess

import product
from network import sh

TRIGGERS = {"tapwitness-cleanup.timer", "tapwitness-upload.timer", "tapwitness-upload.path",
            "tapwitness-notify.timer", "tapwitness-notify.path", "tapwitness-index.timer",
            "tapwitness-index.path"}

# Arguments: an empty folder, a folder to share, and one to hide. Lasts until stdin closes.
OVERLAY = """
set -e
mount -t tmpfs overlay "$1"
cd "$1"
mkdir upper work root
mount -t overlay -o "lowerdir=/,upperdir=$1/upper,workdir=$1/work" overlay root
mount -t proc proc root/proc
mount -t sysfs -o ro sysfs root/sys
mount -t tmpfs run root/run
mount --rbind /dev root/dev
mkdir -p "root$2" "root$3"
mount -t tmpfs hidden "root$3"
mount --bind "$2" "root$2"
exec chroot root sh -c 'echo ready; exec cat'
"""


class Machine:
    """A throwaway copy of this machine's files, with no checkout and no way to its systemd."""

    def __init__(self, layers, shared, hidden):
        self.holder = subprocess.Popen(
            ["unshare", "--mount", "--propagation", "private", "sh", "-c", OVERLAY, "sh",
             layers, shared, hidden], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline() == b"ready\n"
        self.root = pathlib.Path(f"/proc/{self.holder.pid}/root")
        self.enter = ["nsenter", "--target", str(self.holder.pid), "--mount", "--root", "--wd"]

    def __call__(self, *argv):
        return sh(*self.enter, *argv)

    def close(self):
        self.holder.communicate(timeout=30)


class Packaged(product.Tapwitness):
    """The installed program, with its default configuration and state folder."""

    def __init__(self, machine, folder):
        super().__init__(machine.root / "usr/sbin", folder)
        self.machine = machine
        self.state = machine.root / "var/lib/tapwitness"
        del self.env["TAPWITNESS_CONFIG"]

    def argv(self, *args):
        return [*self.machine.enter, "/usr/sbin/tapwitness", *map(str, args)]

    def bundle(self, path):
        return super().bundle(f"{self.machine.root}{path}")


def files_in(folder):
    return {str(path.relative_to(folder)): path for path in folder.rglob("*") if path.is_file()}
