"""A bare Debian host under its own systemd, in the current network namespace. It forgets all."""
import pathlib
import subprocess

from network import sh, wait_until

# Arguments: a control group, an empty folder and the host's files. Only /proc/sys/net is writable,
# and that belongs to the namespace.
BOOT = """
echo $$ >"$1/cgroup.procs"
exec unshare -m -C -p -f --mount-proc --kill-child sh -ec '
    mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs tmpfs /run
    cd "$1"; mkdir upper work root
    mount -t overlay -o "lowerdir=$2,upperdir=upper,workdir=work,volatile" overlay root
    SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 SYSTEMD_NSPAWN_API_VFS_WRITABLE=network \
    exec systemd-nspawn -D root -M host --register=no --keep-unit --link-journal=no \
        --console=pipe --resolv-conf=off --system-call-filter=bpf \
        --capability=CAP_NET_ADMIN,CAP_BPF,CAP_PERFMON,CAP_IPC_LOCK -b' - "$2" "$3"
"""
# A real host's tools set up a bridge through these files.
OWN_LINKS = """mkdir /run/sysfs; mount -t sysfs sysfs /run/sysfs
mount --bind /run/sysfs/devices/virtual/net /sys/devices/virtual/net; umount /run/sysfs"""
PATIENCE = 1200


def child_of(pid):
    return pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[:1]


class BareHost:
    def __init__(self, files, control_group, folder, cleanup):
        (folder / "layers").mkdir()
        log = folder / "boot.log"
        with log.open("w") as output:
            outer = subprocess.Popen(
                ["sh", "-c", BOOT, "-", control_group, folder / "layers", files],
                stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        events = control_group / "cgroup.events"
        cleanup.callback(wait_until, lambda: "populated 0" in events.read_text(), "its end", 120)
        cleanup.callback(outer.wait)
        cleanup.callback(outer.kill)

        def booted():
            assert outer.poll() is None, log.read_text()
            return [init for nspawn in child_of(outer.pid) for init in child_of(nspawn)
                    if pathlib.Path(f"/proc/{init}/root/run/dbus/system_bus_socket").exists()]

        [init] = wait_until(booted, "the host to boot", 120)
        self.root = pathlib.Path(f"/proc/{init}/root")
        self.enter = ["nsenter", "--target", init, "--mount", "--pid", "--uts", "--ipc", "--root",
                      "--wd", "env", "-i", "PATH=/usr/sbin:/usr/bin"]
        subprocess.run([*self.enter, "systemctl", "is-system-running", "--wait"], timeout=120,
                       capture_output=True)
        sh(*self.enter, "sh", "-ec", OWN_LINKS)

    def run(self, script):
        """In root's home, as a service of the host's. Returns all that it printed."""
        (self.root / "run/script").write_text(script)
        result = subprocess.run(
            [*self.enter, "systemd-run", "--quiet", "--pipe", "--wait", "--uid=root",
             "--working-directory=/root", "--setenv=DEBIAN_FRONTEND=noninteractive",
             "bash", "-e", "-o", "pipefail", "/run/script"], stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace",
            timeout=PATIENCE)
        assert result.returncode == 0, result.stdout[-6000:] + sh(
            *self.enter, "journalctl", "--no-pager", "-n", "40")
        return result.stdout
