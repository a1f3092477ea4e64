"""Recorded, or not forwarded: numbered frames flood both ways while one fault strikes.

No pytest here: the same trials run inside a guest, on an older kernel. There they print "ok NAME".
"""
import contextlib
import errno
import os
import pathlib
import random
import re
import struct
import sys
import tempfile
import threading
import time

import battery
import product
from battery import ADMIN, FORGE, NIC, POLICY, WEB
from network import Namespace, Tap, sh, sysctl, wait_until
from packets import ip, to_guest, udp

NUMBER = struct.Struct("!Q")


def allowed(number, padding=b"", from_guest=True):
    payload = padding + NUMBER.pack(number)
    return ip(WEB, udp(9, payload=payload)) if from_guest else to_guest(
        ADMIN, udp(5000, payload=payload))


def number_of(data):
    return NUMBER.unpack(data[-8:])[0]


def numbers(bundles, from_guest=True):
    return [number_of(data) for bundle in bundles for way, data in bundle.frames()
            if way == from_guest]


def held(bundles, direction="from_guest"):
    return sum(nic["frames_held"][direction]
               for bundle in bundles for nic in bundle.manifest["interfaces"])


def detach(supervisor):
    """Takes the program off the tap, whichever way this kernel has it there."""
    links = []
    for path in pathlib.Path(f"/proc/{supervisor.pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links += re.findall(r"link_id:\s+(\d+)", path.read_text())
    if links:
        sh("bpftool", "link", "detach", "id", *links)
    else:
        sh("tc", "qdisc", "del", "dev", "tap0", "ingress")


@contextlib.contextmanager
def kept_full(disk):
    """Something else fills the disk, and goes on taking whatever space comes free."""
    full, done = threading.Event(), threading.Event()

    def fill():
        with open(disk / "filler", "wb", buffering=0) as file:
            while not done.is_set():
                try:
                    file.write(bytes(1 << 20))
                except OSError:
                    full.set()
                    done.wait(0.002)

    thread = threading.Thread(target=fill)
    thread.start()
    try:
        assert full.wait(90)
        yield
    finally:
        done.set()
        thread.join()
        (disk / "filler").unlink()


class Sender(threading.Thread):
    """Writes one way as fast as it can, and after each frame reads what has come out."""

    def __init__(self, wire, from_guest, seed):
        super().__init__()
        self.near, self.far = (wire.tap, wire.far) if from_guest else (wire.far, wire.tap)
        chance = random.Random(seed)
        self.kinds = [allowed(0, chance.randbytes(chance.choice([0, 300, 1400])), from_guest)[:-8]
                      for _ in range(499)]
        self.blocked = ip(FORGE, udp(9, payload=chance.randbytes(63000)))[:-8]
        self.hides = False
        self.sent = 0
        self.passed = []
        self.done = threading.Event()

    def run(self):
        while not self.done.is_set():
            head = self.kinds[self.sent % len(self.kinds)]
            try:
                self.near.write((self.blocked if self.hides and self.sent % 4 else head)
                                + NUMBER.pack(self.sent))
                self.sent += 1
            except OSError as error:
                assert error.errno == errno.EIO  # A tap that is down takes nothing.
            self.passed += map(number_of, self.far.received())


class Trial:
    """One run. Each fault is a method, which returns once it has had its effect."""

    def __init__(self, tw, wire, chance):
        self.tw, self.wire, self.chance = tw, wire, chance
        self.senders = [Sender(wire, way, chance.random()) for way in (True, False)]
        self.killed = False
        self.after_stop = contextlib.ExitStack()

    def flows(self):
        for sender in self.senders:
            mark = len(sender.passed)
            wait_until(lambda: len(sender.passed) > mark + 20, "frames to pass", 90)

    def stops(self, senders=None):
        for sender in senders or self.senders:
            wait_until(lambda: sender.sent - sender.passed[-1] > 200, "the tap to close", 90)

    def pause(self, most):
        time.sleep(self.chance.uniform(0, most))

    def flood(self):
        self.senders[0].hides = True
        mark = self.senders[0].sent
        wait_until(lambda: self.senders[0].sent > mark + 1000, "the flood", 90)
        self.senders[0].hides = False
        self.flows()

    def frozen_recorder(self):
        with self.recorder.frozen():
            self.stops()
            self.pause(0.3)
        self.flows()

    def killed_recorder(self):
        for count in (1, 2, 3):
            self.recorder.kill()
            wait_until(lambda: self.tw.status()["recorder_restarts"] == count, "a restart", 90)
            self.recorder = self.tw.recorder()
            self.flows()
            self.pause(0.1)

    def frozen_supervisor(self):
        with self.supervisor.frozen():
            self.stops()
        self.flows()

    def killed_supervisor(self):
        self.supervisor.kill()
        self.killed = True
        self.stops()

    def cap(self):
        wait_until(lambda: self.tw.status()["policy"]["closed_because"] == "cap_reached", "the cap",
                   90)
        self.stops()

    def full_disk(self):
        with kept_full(self.tw.state):
            self.stops()
        self.flows()

    def full_disk_to_the_end(self):
        self.after_stop.enter_context(kept_full(self.tw.state))
        self.stops()

    def detached_program(self):
        with self.supervisor.frozen():
            detach(self.supervisor)
            self.stops(self.senders[:1])
        self.flows()

    def removed_egress_link(self):
        with self.supervisor.frozen():
            sh(*self.chance.choice(["ip link del tapwitness0",
                                    "tc qdisc del dev tapwitness0 clsact"]).split())
            self.stops(self.senders[1:])
        self.flows()

    def settings(self, fault):
        choice = self.chance.choice
        words = ["--ring-size", choice(["1MiB", "4MiB"]), "--max-disk", "off",
                 "--segment-size", choice(["128KiB", "1MiB", "64MiB"])]
        if fault == "cap":
            return [*words, "--max-packets", f"{self.chance.randrange(2000, 6000)}KiB"]
        return words + choice([[], ["--rollover", "1s"], ["--rollover", "2MiB"]])

    def strike(self, fault, *args):
        """Returns the directions and numbers that passed, and are in no bundle."""
        earlier = len(self.tw.bundles())
        (self.tw.folder / "policy").write_text(POLICY)
        words = self.settings(fault)
        print(fault, *words, flush=True)
        self.supervisor = self.tw.start("--policy", self.tw.folder / "policy", *words, *args,
                                        nic=NIC)
        self.recorder = self.tw.recorder()
        wait_until(lambda: sh("bridge", "link").count("forwarding") == 2)
        for sender in self.senders:
            sender.far.received()
        try:
            for sender in self.senders:
                sender.start()
            for sender in self.senders:
                wait_until(lambda: sender.passed, "the first frame", 90)
            self.pause(0.4)
            getattr(self, fault)()
        finally:
            for sender in self.senders:
                sender.done.set()
                sender.join()
            with self.after_stop:
                self.tw("stop", "vm", status=None)
        self.bundles = self.tw.bundles()[earlier:]
        self.kept = [numbers(self.bundles, way) for way in (True, False)]
        return [(way, number) for way, sender, kept in zip(("from", "to"), self.senders, self.kept)
                for number in sorted(set(sender.passed) - set(kept))]

    def prove(self, fault):
        missing = self.strike(fault, "--capture", "inline")
        assert not missing, f"{len(missing)} frames passed unrecorded: {missing[:20]}"
        for kept in self.kept:
            assert kept == sorted(set(kept)), "a frame is repeated, or out of order"
        for bundle in self.bundles:
            self.tw("verify", bundle.path)
            assert bundle.causes() <= ({"interrupted"} if self.killed else set()), bundle.manifest
            assert not list(bundle.path.glob("network/*.spare"))
        assert sum(nic["frames_from_guest"] for bundle in self.bundles
                   for nic in bundle.manifest["interfaces"]) == len(self.kept[0])
        if not self.killed:
            assert len(self.kept[0]) + held(self.bundles) == self.senders[0].sent
        return (sum(len(sender.passed) for sender in self.senders),
                held(self.bundles) + held(self.bundles, "to_guest"))


FAULTS = ["flood", "frozen_recorder", "killed_recorder", "frozen_supervisor", "killed_supervisor",
          "cap", "full_disk", "full_disk_to_the_end", "detached_program", "removed_egress_link"]


@contextlib.contextmanager
def disk_of(tw, size):
    tw.state.mkdir()
    sh("mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "tapwitness-test", tw.state)
    try:
        yield
    finally:
        sh("umount", "-l", tw.state)


def prove_all(tw, wire, chance, faults):
    for fault in faults:
        passed, frames_held = Trial(tw, wire, chance).prove(fault)
        print(f"{passed} frames passed, all recorded; {frames_held} were held")
        print("ok", fault, flush=True)
        sh("rm", "-r", tw.state / "evidence/vm")


if __name__ == "__main__":
    seed, rounds = map(int, sys.argv[1:])
    folder = pathlib.Path(tempfile.mkdtemp())
    os.chmod(folder, 0o755)
    sysctl("net/ipv6/conf/default/disable_ipv6", 1)
    with Namespace().entered(), contextlib.closing(
            product.Tapwitness(pathlib.Path("/tools"), folder)) as driver, disk_of(driver, "96m"):
        prove_all(driver, battery.Wire(Tap()), random.Random(seed), FAULTS * rounds)
