"""The size switch, numbered traffic, and what makes a bundle truthful."""
import errno
import os
import struct
import threading

import packets
from battery import FORGE, WEB

FULL = {"short": False, "full": True}[os.environ.get("STRESS", "short")]
SEED = int(os.environ.get("STRESS_SEED", 1))


def size(short, full):
    return full if FULL else short


def datagram(number, padding=b"", **shape):
    """The lab's policy allows the even numbers, and forbids the odd ones."""
    transport = packets.udp(9, payload=padding + struct.pack("!Q", number))
    return packets.ip(FORGE if number % 2 else WEB, transport, **shape)


def number_of(data):
    return int.from_bytes(data[-8:], "big")


def truthful(tw, bundle):
    """It verifies, holds what it says, and admits to each hole. Returns the guest's numbers."""
    manifest = bundle.manifest
    bundle.check("gaps" if manifest["gaps"] else "complete")
    tw("verify", bundle.path)
    kept = [number_of(data) for from_guest, data in bundle.frames() if from_guest]
    assert kept == sorted(set(kept))
    assert len(kept) == sum(nic["frames_from_guest"] for nic in manifest["interfaces"])
    holes = kept[-1] - kept[0] + 1 - len(kept) if kept else 0
    held = sum(nic["frames_held"]["from_guest"] for nic in manifest["interfaces"])
    lost = sum(nic["frames_lost"] for nic in manifest["interfaces"])
    assert holes <= held + lost, manifest["gaps"]
    assert manifest["gaps"] or holes <= held
    assert (manifest["end_reason"] == "interrupted") == ("interrupted" in bundle.causes())
    return kept


class Guest:
    """Sends datagrams in bursts while the with-block lasts, and notes which reach the network."""

    def __init__(self, wire, burst=4, pause=0.004, padding=0):
        self.wire, self.burst, self.pause, self.padding = wire, burst, pause, padding
        self.sent = 0
        self.passed = []
        self.error = None
        self.lock = threading.Lock()
        self.done = threading.Event()
        self.thread = threading.Thread(target=self.run)

    def send_burst(self):
        for _ in range(self.burst):
            try:
                self.wire.tap.write(datagram(self.sent, os.urandom(self.padding)))
                self.sent += 1
            except OSError as error:
                if error.errno != errno.EIO:  # A tap that is down takes nothing.
                    raise
        self.passed += [number_of(data) for data in self.wire.far.received()]

    def run(self):
        try:
            while not self.done.wait(self.pause):
                with self.lock:
                    self.send_burst()
        except Exception as error:
            self.error = error

    def mark(self):
        """How many have passed so far."""
        with self.lock:
            return len(self.passed)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.done.set()
        self.thread.join()
        assert not self.error
        forbidden = [number for number in self.passed if number % 2]
        assert not forbidden, f"forbidden frames passed: {forbidden[:10]}"
