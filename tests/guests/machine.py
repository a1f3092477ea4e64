"""The Debian guest under QEMU, with a disk that forgets."""
import base64
import contextlib
import json
import socket
import subprocess

from network import GUEST_MAC, wait_until
from qemu import KERNEL_LINE

# Far more than anything takes, even under emulation on a busy host.
PATIENCE = 600


class Machine:
    def __init__(self, image, folder, cleanup, more=()):
        self.cleanup = cleanup
        kernel_line = f"root=/dev/nvme0n1p1 rw {KERNEL_LINE}"
        sockets = [word for name in ("serial", "shell", "monitor") for word in (
            "-chardev", f"socket,id={name},path={folder / name},server=on,wait=off")]
        self.process = subprocess.Popen([
            "qemu-system-x86_64", "-accel", "tcg", "-M", "q35", "-m", "768", "-S", "-nodefaults",
            "-no-user-config", "-display", "none", "-no-reboot", *sockets,
            "-kernel", image / "vmlinuz", "-append", kernel_line,
            "-drive", f"file={image / 'disk'},format=raw,if=none,id=disk,snapshot=on",
            "-device", "nvme,drive=disk,serial=lab", "-device", "virtio-rng-pci",
            "-netdev", "tap,id=net,ifname=tap0,script=no,downscript=no",
            "-device", f"virtio-net-pci,romfile=,netdev=net,mac={GUEST_MAC}",
            "-device", "virtio-serial-pci", "-device", "virtserialport,chardev=shell,name=lab",
            "-serial", "chardev:serial", "-mon", "monitor,mode=control", *more],
            stdin=subprocess.DEVNULL)
        cleanup.callback(self.process.wait)
        cleanup.callback(self.process.kill)
        self.shell, self.monitor = self.connect(folder / "shell"), self.connect(folder / "monitor")
        self.booted = False
        self.tell("qmp_capabilities")

    def connect(self, path):
        with contextlib.closing(socket.socket(socket.AF_UNIX)) as wire:
            wait_until(lambda: wire.connect_ex(str(path)) == 0, "QEMU")
            wire.settimeout(PATIENCE)
            return self.cleanup.enter_context(wire.makefile("rwb"))

    def tell(self, command, **arguments):
        """A command for QEMU itself."""
        self.monitor.write(json.dumps({"execute": command, "arguments": arguments}).encode())
        self.monitor.flush()
        while "return" not in (reply := json.loads(self.monitor.readline())):
            assert "error" not in reply, reply

    def run(self, script):
        """Runs it in the guest under `bash -e`, and returns its output."""
        self.booted = self.booted or self.shell.readline() == b"ready\n"
        assert self.booted, "the guest ended while it was booting"
        self.shell.write(base64.b64encode(script.encode()) + b"\n")
        self.shell.flush()
        status, output = self.shell.readline().split(b" ")
        output = base64.b64decode(output).decode(errors="replace")
        assert status == b"0", f"{script}\n{output}"
        return output

    def put(self, path, text):
        self.run(f"umask 077; mkdir -p $(dirname {path})\n"
                 f"base64 -d >{path} <<<{base64.b64encode(text.encode()).decode()}")
