"""Drives tapwitness, and reads what it wrote with other people's tools."""
import contextlib
import json
import os
import pathlib
import re
import select
import signal
import struct
import subprocess

import battery
from network import GUEST_MAC, sh, wait_until

NIC = f"tap0,mac={GUEST_MAC}"
PACKET_BLOCK, FLAGS_OPTION, INBOUND = 6, 2, 1
# All that the sanitizer writes of a process that a test kills while it is being checked for leaks.
KILLED_IN_LEAK_CHECK = re.compile(r"(==\d+==(Unable to get registers from thread \d+\.\n)?)*")


class Bundle:
    def __init__(self, path, key):
        self.path = pathlib.Path(path)
        self.key = key

    @property
    def id(self):
        return f"{self.path.parent.name}/{self.path.name}"

    def contents(self):
        return {str(path.relative_to(self.path)): path.read_bytes()
                for path in self.path.rglob("*") if path.is_file()}

    @property
    def manifest(self):
        return json.loads((self.path / "manifest.json").read_text())

    @property
    def nic(self):
        return self.manifest["interfaces"][0]

    def events(self, kind=None):
        lines = (self.path / "events.jsonl").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if kind in (None, event["event"])]

    def serial(self, port=0):
        return (self.path / f"serial/{port}.log").read_bytes()

    def segments(self, series="*"):
        return sorted(self.path.glob(f"network/{series}.[0-9]*.pcapng.zst"))

    def fields(self, *names, series="*", where=""):
        """One row for each frame, from tshark."""
        segments = self.segments(series)
        wanted = [word for name in names for word in ("-e", name)]
        reader = ["tshark", "-n", "-Y", where, "-T", "fields", *wanted, "-r"]
        if len(segments) == 1:
            text = sh(*reader, segments[0])
        else:
            merged = self.path.parents[3] / "merged.pcapng"
            sh("mergecap", "-a", "-w", merged, *segments)
            text = sh(*reader, merged)
        return [line.split("\t") for line in text.splitlines()]

    def numbers(self, direction="from", series="*"):
        """The numbers of the test frames that went one way, in order."""
        where = f"frame.packet_flags_direction == {1 if direction == 'from' else 2} && data"
        return [int(row[0][:8], 16) for row in self.fields("data.data", series=series, where=where)]

    def frames(self):
        """Yields (from_guest, data). It is quicker than starting tshark."""
        for segment in self.segments():
            data = subprocess.check_output(["zstd", "-dc", segment])
            at = 0
            while at < len(data):
                kind, length = struct.unpack_from("=II", data, at)
                assert length >= 12 and data[at + 4:at + 8] == data[at + length - 4:at + length]
                if kind == PACKET_BLOCK:
                    [kept] = struct.unpack_from("=I", data, at + 20)
                    code, _, flags = struct.unpack_from("=HHI", data, at + 28 + kept + -kept % 4)
                    assert code == FLAGS_OPTION
                    yield flags & 3 == INBOUND, data[at + 28:at + 28 + kept]
                at += length

    def lost(self, cause):
        return sum(gap["count"] for gap in self.manifest["gaps"] if gap["cause"] == cause)

    def causes(self):
        return {gap["cause"] for gap in self.manifest["gaps"]}

    def fell_back(self):
        """A contained run that records passively unasked would pass most tests all the same."""
        return self.manifest.get("capture") == "passive" and self.manifest[
            "capture_reason"] not in ("capture = passive", "the run has no policy")

    def check(self, completeness="complete", falls_back=False):
        """The seal holds by stock tools, covers every file, and says what is expected."""
        sh("sha256sum", "--check", "--strict", "SHA256SUMS", cwd=self.path)
        sh("openssl", "pkeyutl", "-verify", "-pubin", "-inkey", self.key, "-rawin",
           "-in", "SHA256SUMS", "-sigfile", "SHA256SUMS.sig", cwd=self.path)
        listed = {line[66:] for line in (self.path / "SHA256SUMS").read_text().splitlines()}
        found = {str(p.relative_to(self.path)) for p in self.path.rglob("*") if p.is_file()}
        assert found - listed == {"SHA256SUMS", "SHA256SUMS.sig"}
        if self.segments():
            sh("zstd", "--test", *self.segments())
        assert self.manifest["completeness"] == completeness, self.manifest["gaps"]
        assert bool(self.manifest["gaps"]) or completeness != "gaps"
        assert self.fell_back() == falls_back, self.manifest["capture_reason"]
        return self


class Process:
    """One of our own processes, held by a pidfd so that no stranger can get its signals."""

    def __init__(self, pid):
        self.pid = pid
        self.fd = os.pidfd_open(pid)

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.fd, number)

    def ended(self, seconds=0):
        return bool(select.select([self.fd], [], [], seconds)[0])

    def kill(self):
        self.signal(signal.SIGKILL)
        assert self.ended(30)

    def status(self):
        lines = pathlib.Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return {key: value.strip() for key, value in (line.split(":", 1) for line in lines)}

    @contextlib.contextmanager
    def frozen(self):
        self.signal(signal.SIGSTOP)
        wait_until(lambda: self.status()["State"].startswith("T"))
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)


class Tapwitness:
    def __init__(self, build, folder):
        self.program = build / "tapwitness"
        self.folder = folder
        self.state = folder / "state"
        self.config = folder / "tapwitness.conf"
        self.config.write_text("")
        self.reports = folder / "sanitizer"
        self.env = {**os.environ, "TAPWITNESS_CONFIG": str(self.config),
                    "ASAN_OPTIONS": f"exitcode=99:log_path={self.reports}",
                    "UBSAN_OPTIONS": f"exitcode=99:log_path={self.reports}"}
        self.processes = []
        self.children = []

    def argv(self, *args):
        return [str(word) for word in (self.program, "--state", self.state, *args)]

    def __call__(self, *args, status=0, prefix=(), **options):
        result = subprocess.run([*prefix, *self.argv(*args)], env=self.env, timeout=120,
                                capture_output=True, text=True, **options)
        assert status in (None, result.returncode), f"{args}: {result.stdout}{result.stderr}"
        return result

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def spawn(self, *args, **options):
        options = {"stdout": subprocess.PIPE, "stdin": subprocess.DEVNULL, **options}
        self.children.append(subprocess.Popen(self.argv(*args), env=self.env, **options))
        return self.children[-1]

    def bundle(self, path):
        return Bundle(str(path).rstrip("\n"), self.state / "keys/host.pub")

    def bundles(self, name="vm"):
        return [self.bundle(path) for path in sorted(self.state.glob(f"evidence/{name}/2*"))]

    def status(self, name="vm"):
        return self.json("status", name)["runs"][0]

    def denials(self, name="vm"):
        return battery.denials(self.status(name)["policy"])

    def process(self, pid):
        self.processes.append(Process(pid))
        return self.processes[-1]

    def supervisor(self, name="vm"):
        return self.process(self.status(name)["pid"])

    def recorder(self, name="vm"):
        return self.process(self.status(name)["recorder_pid"])

    def start(self, *args, name="vm", nic=NIC):
        """Starts a run, and returns its supervisor."""
        self("start", "--name", name, "--ring-size", "16MiB", "--interface", nic, *args)
        return self.supervisor(name)

    def record(self, *args, name="vm", nic=NIC):
        """Starts a run in the foreground, and returns once it is armed."""
        child = self.spawn("record", "--name", name, "--ring-size", "16MiB", "--interface", nic,
                           *args, stderr=subprocess.PIPE, text=True)
        lines = iter(child.stderr.readline, "")
        assert any("is armed" in line for line in lines)
        return child

    def finish(self, child, completeness="complete", **expected):
        out, errors = child.communicate(timeout=120)
        assert out.count("\n") == 1, out + errors
        bundle = self.bundle(out).check(completeness, **expected)
        assert child.returncode == {"complete": 0, "gaps": 3, "failed": 1}[completeness], errors
        return bundle

    def stop(self, completeness="complete", name="vm", **expected):
        child = self.spawn("stop", name, stderr=subprocess.PIPE, text=True)
        return self.finish(child, completeness, **expected)

    def wait_for_link(self, state="up", name="vm", nic=0):
        wait_until(lambda: self.status(name)["interfaces"][nic]["state"] == state, state)

    def wait_for_frames(self, count, name="vm"):
        def settled():
            nic = self.status(name)["interfaces"][0]
            return (nic["frames_from_guest"] + nic["frames_lost"]
                    + nic["frames_held"]["from_guest"]) >= count
        wait_until(settled, f"{count} frames")

    def wait_for_serial(self, text, port=0, name="vm", seconds=30):
        wait_until(lambda: text in self.bundles(name)[-1].serial(port), text, seconds)

    def close(self):
        for child in self.children:
            child.kill()
            child.wait()
            for pipe in filter(None, (child.stdin, child.stdout, child.stderr)):
                pipe.close()
        for process in self.processes:
            # A supervisor that has just sealed may still be checking itself for leaks.
            process.ended(0 if (self.state / "run/vm").exists() else 1)
            process.kill()
            os.close(process.fd)
        reports = [path.read_text() for path in self.folder.glob("sanitizer.*")]
        findings = [text for text in reports if not KILLED_IN_LEAK_CHECK.fullmatch(text)]
        assert not findings, findings[0]
