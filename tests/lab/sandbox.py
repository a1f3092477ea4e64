"""A host with a profile for jobs."""
import hashlib
import json
import pathlib
import shutil

import network
from network import sh, wait_until

ADDRESS = "198.18.0.2"
SIMULATED = "[egress]\nmode = simulated\n[gateway]\nlisten = 198.18.0.1\n"
# Boot sectors. Each prints "!" on the serial port; the first then powers a q35 machine off.
PRINT, POWER_OFF, HALT = "baf803b021ee", "ba0406b80020ef", "f4ebfd"


def sha256(data):
    return hashlib.sha256(data.read_bytes() if isinstance(data, pathlib.Path) else data).hexdigest()


def boot_sector(powers_off=True):
    code = bytes.fromhex(PRINT + POWER_OFF * powers_off + HALT)
    return (code.ljust(510, b"\0") + b"\x55\xaa").ljust(1 << 20, b"\0")


class Sandbox:
    def __init__(self, tw):
        self.tw, self.folder = tw, tw.folder
        self.image, self.samples = self.folder / "golden.img", self.folder / "samples"
        self.queue = tw.state / "queue/box"
        self.prefix = ()
        self.image.write_bytes(boot_sector())
        for name in ("samples", "bin", "gates"):
            (self.folder / name).mkdir()
        (self.folder / "gates").chmod(0o777)
        (self.folder / "policy").write_text("[egress]\nmode = isolated\n")
        network.ip("link add br0 up type bridge", "address add 198.18.0.1/24 dev br0")
        tw.env["PATH"] = f"{self.folder}/bin:{tw.env['PATH']}"
        self.keys = {"hypervisor": "qemu", "accel": "tcg", "memory": "64MiB", "bridge": "br0",
                     "image": self.image, "image_sha256": sha256(self.image), "ip": ADDRESS,
                     "policy": "policy", "samples": "samples", "timeout": "100s"}
        self.more = ""
        self.configure()

    def configure(self, more=None, **keys):
        """A key that is None is left out."""
        self.keys.update(keys)
        self.more = self.more if more is None else more
        self.tw.config.write_text("[record]\nring_size = 4MiB\n[job box]\n" + "".join(
            f"{key} = {value}\n" for key, value in self.keys.items() if value is not None)
            + self.more)

    def use_stand_in(self):
        shutil.copy(pathlib.Path(__file__).parent / "jobs/stand-in-qemu",
                    self.folder / "bin/qemu-system-x86_64")
        return self

    def use_image(self, data):
        self.image.write_bytes(data)
        self.configure(image_sha256=sha256(data))

    def use_linux(self, guest):
        (self.folder / "policy").write_text(SIMULATED)
        self.use_image((guest / "job.img").read_bytes())
        self.configure(kernel=guest / "vmlinuz", initrd=guest / "initrd", memory="256MiB",
                       cmdline="console=ttyS0 panic=-1 no_timer_check")

    def sample(self, text, ending=""):
        """Returns its path, whose stem is its hash."""
        path = self.samples / f"{sha256(text.encode())}{ending}"
        path.write_text(text)
        return path

    def request(self, text):
        name = self.sample(text).name
        self.tw("job", "submit", "box", name)
        return name

    def await_a_later_time(self):
        """Requests are ordered by their files' times, which move in steps."""
        mark = self.folder / "now"
        last = max(path.stat().st_ctime_ns for path in self.queue.iterdir())
        wait_until(lambda: mark.touch() or mark.stat().st_ctime_ns > last)

    def run(self, text="report()", *args, status=0):
        """Returns the summary and the bundle."""
        result = self.tw("job", "run", "box", self.sample(text), *args, status=status,
                         prefix=self.prefix)
        summary = json.loads(result.stdout)
        self.assert_nothing_is_left()
        return summary, self.tw.bundle(self.tw.state / "evidence" / summary["name"] /
                                       summary["run"])

    def spawn(self, text):
        return self.tw.spawn("job", "run", "box", self.sample(text))

    def reached(self, gate):
        """Returns the stand-in's process, once it waits there."""
        mark = self.folder / f"gates/{gate}.reached"
        wait_until(lambda: mark.exists() and mark.read_text(), gate)
        return self.tw.process(int(mark.read_text()))

    def open(self, gate):
        (self.folder / f"gates/{gate}.open").touch()

    def states(self):
        return sorted((job["state"], job["sample_sha256"] or job["error"])
                      for job in self.tw.json("job", "list")["jobs"])

    def assert_nothing_is_left(self):
        assert not [*self.tw.state.glob("jobs/run/*"), *self.tw.state.glob("run/*")]
        assert [link["ifname"] for link in json.loads(sh("ip", "-json", "link"))] == ["lo", "br0"]
        assert sh("nft", "list", "ruleset") == ""
