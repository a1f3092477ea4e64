"""A real libvirtd, with the hook installed."""
import pathlib
import subprocess

import qemu
from network import GUEST_MAC, sh

DAEMONS = r"""
set -e
for d in /run /etc/libvirt /var/lib/libvirt /var/log/libvirt /var/cache/libvirt; do
    mkdir -p $d; mount -t tmpfs tmpfs $d
done
mount -t sysfs sysfs /sys
mkdir -p /etc/libvirt/hooks/qemu.d /etc/libvirt/hooks/network.d
cp "$1/hook" /etc/libvirt/hooks/qemu.d/tapwitness
sed 's/hook libvirt/&-network/' "$1/hook" >/etc/libvirt/hooks/network.d/tapwitness
chmod 755 /etc/libvirt/hooks/network.d/tapwitness
printf '%s\n' 'user="root"' 'group="root"' 'security_driver="none"' dynamic_ownership=0 \
    remember_owner=0 'cgroup_controllers=[]' 'namespaces=[]' max_core=0 >/etc/libvirt/qemu.conf
printf '%s\n' 'auth_unix_rw="none"' 'auth_unix_ro="none"' >/etc/libvirt/libvirtd.conf
for f in passwd group; do cp /etc/$f /run/$f; mount --bind /run/$f /etc/$f; done
echo libvirt-qemu:x:64055:64055::/:/bin/false >>/etc/passwd
echo libvirt-qemu:x:64055: >>/etc/group
virtlogd -d
libvirtd -d
echo ready
cat  # Until the test ends. A shell that waits for a child also reaps the orphans.
"""


def domain(name, devices, boot=""):
    return f"""<domain type='qemu'><name>{name}</name><memory unit='MiB'>256</memory>
      <os><type machine='q35'>hvm</type>{boot}</os><features><acpi/></features>
      <on_reboot>destroy</on_reboot>
      <devices><controller type='usb' model='none'/><memballoon model='none'/>{devices}</devices>
    </domain>"""


class Libvirt:
    """libvirtd in mount and process namespaces of its own, whose end takes every guest along."""

    def __init__(self, tw, image):
        self.tw, self.image, self.folder = tw, image, tw.folder
        (self.folder / "hook").write_text(
            f'#!/bin/sh\nexec {" ".join(tw.argv())} --config {tw.config} hook libvirt "$@"\n')
        (self.folder / "hook").chmod(0o755)
        self.outer = subprocess.Popen(
            ["unshare", "-m", "-p", "-f", "--mount-proc", "--kill-child", "sh", "-c", DAEMONS, "-",
             self.folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.outer.stdout.readline() == "ready\n"
        pid = self.outer.pid
        init = pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()
        self.inside = ["nsenter", "-t", init, "-m", "-p"]

    def virsh(self, *args, ok=True):
        result = subprocess.run([*self.inside, "virsh", "-c", "qemu:///system", *map(str, args)],
                                capture_output=True, text=True, timeout=120)
        assert (result.returncode == 0) == ok, result.stderr
        return result.stdout + result.stderr

    def define(self, name, job, mac=GUEST_MAC, serial=None, more=""):
        place = self.folder / name.replace(" ", "")
        place.mkdir()
        boot = (f"<kernel>{self.image}/vmlinuz</kernel><cmdline>console=ttyS0 panic=-1 reboot=t"
                f"</cmdline><initrd>{qemu.initrd_with(self.image, place, job)}</initrd>")
        serial = serial or f"<serial type='unix'><source mode='bind' path='{place}/s'/></serial>"
        nic = (f"<interface type='bridge'><source bridge='br0'/><mac address='{mac}'/>"
               "<model type='virtio'/><rom enabled='no'/></interface>")
        (place / "xml").write_text(domain(name, nic + serial + more, boot))
        self.virsh("define", place / "xml")

    def restart(self):
        sh(*self.inside, "sh", "-c", "p=$(cat /run/libvirtd.pid); kill $p; "
           "while grep -qs '^State:.[^Z]' /proc/$p/status; do sleep 0.05; done; "
           "libvirtd -d >/dev/null 2>&1")

    def close(self):
        self.outer.stdin.close()
        self.outer.wait(60)
        self.outer.stdout.close()
