"""Runs a Python scenario, with the product itself, inside a guest on the kernel under test."""
import lzma
import pathlib
import re
import shutil
import subprocess
import sys
import sysconfig

import qemu
from network import sh

LAB = pathlib.Path(__file__).parent
MODULES = ["tun", "bridge", "nf_tables", "nft_limit", "nft_quota", "nft_objref", "nft_meta_bridge",
           "nft_fwd_netdev", "sch_ingress", "cls_bpf",
           "unix_diag"]
# Newer kernels have these inside another module, or do without them.
MERGED_MODULES = ["crc32c_generic", "nft_objref"]
NOT_NEEDED = shutil.ignore_patterns("test", "config-*", "lib2to3", "distutils", "pydoc_data",
                                    "unittest", "asyncio", "email", "xml", "*.opt-?.pyc")


def copy_into(root, source, place=None):
    target = root / str(place or source).lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def copy_program(root, program):
    copy_into(root, program, f"/tools/{pathlib.Path(program).name}")
    for library in re.findall(r"(/\S+) \(0x", sh("ldd", program)):
        copy_into(root, library)


def copy_python(root):
    copy_program(root, sys.executable)
    library = sysconfig.get_path("stdlib")
    shutil.copytree(library, root / library.lstrip("/"), ignore=NOT_NEEDED)
    for module in pathlib.Path(library).glob("lib-dynload/_ctypes.*"):
        copy_program(root, module)


class Kernel:
    """A folder that tests/lab/guest/build made. version is (6, 12) for release 6.12.48-amd64."""

    def __init__(self, image):
        self.image = image
        [self.release] = (path.name for path in (image / "root/lib/modules").iterdir())
        self.version = tuple(map(int, re.match(r"(\d+)\.(\d+)", self.release).groups()))

    def files_of(self, module):
        found = subprocess.run(["modprobe", "-d", self.image / "root", "-S", self.release,
                                "--show-depends", module], capture_output=True, text=True)
        assert found.returncode == 0 or module in MERGED_MODULES, found.stderr
        return [pathlib.Path(path) for path in re.findall(r"insmod (\S+)", found.stdout)]

    def copy_modules(self, root, modules):
        """Returns the shell commands that load them, and all that they depend on."""
        (root / "more").mkdir(parents=True, exist_ok=True)
        commands = ""
        for path in dict.fromkeys(path for module in ("crc32c_generic", *modules)
                                  for path in self.files_of(module)):
            name, data = path.name.removesuffix(".xz"), path.read_bytes()
            (root / "more" / name).write_bytes(data if name == path.name else lzma.decompress(data))
            commands += f"insmod /more/{name}\n"
        return commands

    def run(self, build, folder, scenario, *args, programs=(), modules=(), timeout=400):
        """Runs tests/lab/SCENARIO.py as root, requires status 0, and returns the console.

        The guest has tapwitness, nft, ip, bridge, busybox and the programs, given by name or by
        path; the lab's Python files; and whatever the caller put in folder/extra.
        """
        root = folder / "extra"
        for program in (build / "tapwitness", "nft", "ip", "bridge", *programs):
            assert shutil.which(program), f"{program} is not installed"
            copy_program(root, shutil.which(program))
        copy_python(root)
        for source in LAB.glob("*.py"):
            copy_into(root, source, f"/lab/{source.name}")
        (root / "etc").mkdir(exist_ok=True)
        with open(root / "etc/passwd", "a") as users:
            users.write("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
        job = ("dmesg -n 1\n" + self.copy_modules(root, [*MODULES, *modules])
               + "mount -t tmpfs tmp /tmp\nln -s /proc/self/fd/0 /dev/stdin\n"
               f"NO_COLOR=1 PATH=/tools:/bin PYTHONHOME={sys.base_prefix} "
               f"/tools/{pathlib.Path(sys.executable).name} /lab/{scenario}.py {' '.join(args)}\n"
               'echo "scenario ended with $? on $(uname -r)"\n')
        subprocess.run(qemu.command(self.image, folder, job, tap=None, memory=1024), check=True,
                       timeout=timeout, stdin=subprocess.DEVNULL)
        console = (folder / "qemu-serial.log").read_text(errors="replace").split("Run /init")[-1]
        assert f"scenario ended with 0 on {self.release}" in console, console
        return console


def steps(console):
    """The names that a scenario printed as "ok NAME"."""
    return re.findall(r"(?m)^ok (.*?)\r?$", console)
