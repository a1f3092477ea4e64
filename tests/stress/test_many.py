"""Many guests at once, and many runs in a row."""
import concurrent.futures
import contextlib
import os
import pathlib
import struct
import subprocess

import pytest

import battery
import load
import network
import packets
from battery import NIC, POLICY, WEB
from network import sh, wait_until

pytestmark = pytest.mark.once
LANES = 8
ENDINGS = ["stop", "signal", "tap gone"]


class Member:
    """One of a crowd, which remembers all that crossed its tap and its console."""

    def __init__(self, number, folder):
        self.name, self.link = f"vm{number}", f"tap{number}"
        self.mac, self.address = f"52:54:00:00:01:{number:02x}", f"192.168.101.{100 + number}"
        self.console = folder / f"console{number}"
        self.sent, self.received, self.printed = [], [], b""
        os.mkfifo(self.console)

    def talk(self, far, number):
        """Returns what reached the network."""
        self.sent.append(load.datagram(number, source=self.address, from_mac=self.mac))
        self.tap.write(self.sent[-1])
        passed = far.received()
        assert passed in ([], [] if number % 2 else self.sent[-1:])
        far.write(packets.to_guest(WEB, packets.udp(40000, 9, struct.pack("!Q", number)),
                                   self.address, self.mac))
        self.received += self.tap.received()
        line = f"{self.name} {number}\n".encode()
        self.console.write_bytes(line)
        self.printed += line
        return passed


def test_a_crowd_of_guests(tw, folder, make_tap, cleanup, chance):
    """The bridge learns nothing, so it offers every frame to every tap."""
    wire = cleanup.enter_context(contextlib.closing(battery.Wire()))
    crowd = [Member(number, folder) for number in range(load.size(8, 100))]
    (folder / "policy").write_text(POLICY)

    def start(guest):
        tw.start("--policy", folder / "policy", "--ring-size", "1MiB", "--serial", guest.console,
                 name=guest.name, nic=f"{guest.link},mac={guest.mac},ip={guest.address}")

    with concurrent.futures.ThreadPoolExecutor(len(crowd)) as pool:
        list(pool.map(start, crowd))
    for guest in crowd:
        guest.tap = make_tap(guest.link)
        wire.plug(guest.tap)
    for guest in crowd:
        tw.wait_for_link(name=guest.name)
        wait_until(lambda: guest.talk(wire.far, 0) and guest.received)
    assert len(tw.json("status")["runs"]) == len(crowd)
    for number in range(len(crowd) * load.size(100, 500)):
        chance.choice(crowd).talk(wire.far, number)
    for guest in crowd:
        assert not guest.tap.received()
        guest.tap.close()
    stops = [tw.spawn("stop", guest.name, text=True, stderr=subprocess.PIPE) for guest in crowd]
    for guest, stop in zip(crowd, stops):
        bundle = tw.finish(stop)
        frames = list(bundle.frames())
        assert [data for from_guest, data in frames if from_guest] == guest.sent
        assert [data for from_guest, data in frames if not from_guest] == guest.received
        assert all(data.startswith(network.mac_bytes(guest.mac)) for data in guest.received)
        assert bundle.serial() == guest.printed
    assert sh("nft", "list", "tables") == "" and not os.listdir(tw.state / "run")
    print(f"{len(crowd)} guests sent {sum(len(guest.sent) for guest in crowd)} frames, "
          f"and received {sum(len(guest.received) for guest in crowd)}")


def neighbours():
    """The other processes in this test's network namespace."""
    ours, found = os.readlink("/proc/thread-self/ns/net"), set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/net") == ours:
                found.add(int(pid))
    return found - {os.getpid()}


def sockets():
    return {kind: pathlib.Path("/proc/thread-self/net", kind).read_text().count("\n")
            for kind in ("packet", "netlink", "unix")}


def test_cycles_leave_nothing_behind(tw, folder, make_tap, chance):
    """A resident run is reloaded in each cycle and rolls over, so a leak would add up in it."""
    def cycle(name, number, ending, frames):
        nic = NIC.replace("tap0", f"tap{number}")
        with contextlib.closing(network.Tap(f"tap{number}")) as tap:
            if ending == "stop":
                tw("start", "--name", name, "--interface", nic, *options)
            else:
                run = tw.record(*options, "--serial", folder / name, "--grace", "1ms",
                                name=name, nic=nic)
            sent = [load.datagram(number) for number in range(frames)]
            try:
                for data in sent:
                    tap.write(data)
                tw("reload", "resident")
            finally:
                if ending == "tap gone":
                    tap.close()
                elif ending == "signal":
                    run.terminate()
                else:
                    run = tw.spawn("stop", name, text=True, stderr=subprocess.PIPE)
            bundle = tw.finish(run)
            if ending != "tap gone":
                tw("firewall", "remove", name)
        assert [data for _, data in bundle.frames()] == sent

    def lane(first):
        for step in plan[first::LANES]:
            cycle(f"vm{first}", *step)

    def descriptors():
        return [len(os.listdir(f"/proc/{process.pid}/fd")) for process in resident]

    def files():
        return {str(path.relative_to(folder)) for path in folder.rglob("*")
                if not path.is_relative_to(tw.state / "evidence")
                and not path.is_relative_to(tw.state / "run/resident")}

    for number in range(LANES):
        os.mkfifo(folder / f"vm{number}")
    (folder / "policy").write_text(POLICY)
    options = "--policy", folder / "policy", "--ring-size", "1MiB"
    make_tap("resident0")
    empty = sockets()
    resident = [tw.start(*options, "--rollover", "1s", name="resident",
                         nic=NIC.replace("tap0", "resident0")), tw.recorder("resident")]
    wait_until(lambda: len(tw.bundles("resident")) > 1)
    cycle("vm0", 0, "stop", 1)
    held, tables, paths = descriptors(), sh("nft", "list", "tables"), files()
    count = load.size(20, 1000)
    plan = [(number, ENDINGS[number % 3], chance.randrange(50)) for number in range(1, count)]
    chance.shuffle(plan)
    with concurrent.futures.ThreadPoolExecutor(LANES) as pool:
        list(pool.map(lane, range(LANES)))
    assert sh("nft", "list", "tables") == tables
    assert files() == paths
    wait_until(lambda: neighbours() == {process.pid for process in resident}, "processes to end")
    wait_until(lambda: all(now <= then for now, then in zip(descriptors(), held)), "descriptors")
    tw.stop(name="resident")
    tw("firewall", "remove", "resident")
    wait_until(lambda: not neighbours() and sockets() == empty, "the namespace to empty")
    assert sh("nft", "list", "ruleset") == "" and not os.listdir(tw.state / "run")
    bundles = tw.bundles("*")
    assert {bundle.path for bundle in bundles} == set(tw.state.glob("evidence/*/*"))
    assert len(tw.bundles("vm?")) == count
    print(f"{count} cycles; the resident held {held} descriptors, "
          f"and sealed {len(bundles) - count} bundles")
