"""A real Linux guest under software emulation."""
import subprocess

from network import GUEST_MAC

# QEMU keeps translated code by its address, so norandmaps spares it the work for each new process.
KERNEL_LINE = "console=ttyS0 panic=-1 no_timer_check norandmaps"


def initrd_with(image, folder, job):
    """The lab's initramfs, plus /job and whatever is in folder/extra."""
    extra = folder / "extra"
    extra.mkdir(exist_ok=True)
    (extra / "job").write_text(job)
    archive = subprocess.run("find . | cpio --quiet -o -H newc", shell=True, cwd=extra,
                             check=True, capture_output=True).stdout
    (folder / "initrd").write_bytes((image / "initrd").read_bytes() + archive)
    return folder / "initrd"


def command(image, folder, job, machine="q35", tap="tap0", serial=None, memory=256,
            plug='ip address add 198.51.100.1/24 dev "$1"', wait="off"):
    """QEMU's argv. It makes the tap itself, and its socket drops what nobody hears."""
    ifup = folder / "ifup"
    ifup.write_text(f'#!/bin/sh\nset -e\nip link set "$1" up\n{plug}\n')
    ifup.chmod(0o755)
    device = "virtio-net-device" if machine == "microvm" else "virtio-net-pci,romfile="
    # Without a known TSC rate a microvm hangs under emulation.
    kernel_line = f"{KERNEL_LINE} reboot=t tsc_early_khz=2000000"
    network = ["-netdev", f"tap,id=n,ifname={tap},script={ifup},downscript=no",
               "-device", f"{device},netdev=n,mac={GUEST_MAC}"] if tap else []
    return ["qemu-system-x86_64", "-accel", "tcg", "-M", machine, "-m", str(memory),
            "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
            "-kernel", str(image / "vmlinuz"), "-initrd", str(initrd_with(image, folder, job)),
            "-append", kernel_line, *network,
            "-chardev", f"socket,id=s,path={serial or folder / 'serial'},server=on,wait={wait},"
            f"logfile={folder / 'qemu-serial.log'}", "-serial", "chardev:s"]
