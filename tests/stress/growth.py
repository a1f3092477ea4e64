"""Ten times the usual size. Only `make stress` names this file, since it judges CPU and memory."""
import collections
import os
import shutil
import subprocess

import pytest

import battery
import forge
import ledgers
import network
import packets
from network import sh, wait_until

pytestmark = pytest.mark.once
MIB, GIB = 1 << 20, 1 << 30
# Linear growth is 10, and quadratic 100. The rest is for caches and a shared machine.
CPU_RATIO = 20
Usage = collections.namedtuple("Usage", "seconds mib")


class Measured:
    """A verb under time(1), whose peak memory is not that of the Python that forked it."""

    def __init__(self, tw, *args):
        self.peak = tw.folder / f"peak-{args[0]}"
        self.out = tw.folder / f"out-{args[0]}"
        with open(self.out, "w") as out:
            self.child = subprocess.Popen(["time", "-f", "%M", "-o", self.peak, *tw.argv(*args)],
                                          env=tw.env, stdout=out)
        tw.children.append(self.child)

    def usage(self):
        _, status, usage = os.wait4(self.child.pid, 0)
        self.child.returncode = os.waitstatus_to_exitcode(status)
        assert self.child.returncode == 0
        return Usage(usage.ru_utime + usage.ru_stime, int(self.peak.read_text()) / 1024)


def record(tw, *args):
    run = Measured(tw, "record", "--name", "vm", "--interface", battery.NIC, *args)
    wait_until(lambda: '"recording"' in tw("status", "vm", "--json", status=None).stdout)
    tw.supervisor()
    return run


def judge(small, large, more_mib):
    for name in small:
        print(f"{name}: CPU {small[name].seconds:.3f} s and {large[name].seconds:.3f} s, ratio "
              f"{large[name].seconds / small[name].seconds:.1f}; "
              f"peak {small[name].mib:.0f} MiB and {large[name].mib:.0f} MiB")
    for name in small:
        assert large[name].seconds <= CPU_RATIO * small[name].seconds, name
        assert large[name].mib <= small[name].mib + more_mib, name


def test_a_run_of_ten_gib(tw, tap):
    batch = [network.frame(number, 8192, noise=True) for number in range(2048)]

    def measure(total):
        run = record(tw, "--max-packets", "11GiB")
        sent = 0
        for _ in range(total // (16 * MIB)):
            # Never more than two batches ahead, so that nothing has an excuse to be lost.
            tw.wait_for_frames(sent - len(batch))
            for data in batch:
                tap.write(data)
            sent += len(batch)
        bundle = tw.bundle(tw("stop", "vm").stdout)
        figures = {"record": run.usage(),
                   "verify": Measured(tw, "verify", "vm", "--require-complete").usage()}
        assert bundle.nic["frames_from_guest"] == sent
        assert sum(path.stat().st_size for path in bundle.segments()) > 0.99 * total
        shutil.rmtree(bundle.path)
        return figures

    assert shutil.disk_usage(tw.folder).free > 12 * GIB, "this needs 12 GiB in $TMPDIR"
    # The two batches may be waiting in the recorder's queue.
    judge(measure(GIB), measure(10 * GIB), more_mib=32)


def test_ten_thousand_pinholes(tw, wire, folder):
    def measure(count):
        addresses = [f"10.1.{number // 250}.{number % 250 + 1}" for number in range(count)]
        (folder / "policy").write_text(
            "[egress]\n" + "".join(f"allow = tcp {address}:443\n" for address in addresses))
        run = record(tw, "--policy", folder / "policy", "--ring-size", "8MiB")
        wait_until(lambda: tw.status()["policy"]["network_open"])
        for address in addresses:
            assert wire.passes(packets.ip(address, packets.tcp(443)))
            assert not wire.passes(packets.ip(address, packets.tcp(444)))
        rules = tw.stop().manifest["policy"]["rules"]
        assert [rule["packets"] for rule in rules if rule["action"] == "allow"] == [1] * count
        return {"record": run.usage()}

    # Each rule and its counters are in memory and in the manifest: 4 KiB for each.
    judge(measure(1000), measure(10000), more_mib=9000 * 4 / 1024)


def test_a_hundred_thousand_bundles(tw, cleanup):
    tw.state.mkdir()
    sh("mount", "-t", "tmpfs", "-o", "size=3g,nr_inodes=1m,mode=755", "tapwitness-test", tw.state)
    cleanup.callback(sh, "umount", "--lazy", tw.state)

    def measure(count):
        for n in range(count):
            forge.bundle(tw, name=f"vm{n % 100}", age=forge.DAY + n, size=10, signed=False)
        tw.config.write_text("")
        figures = {"cleanup, nothing due": Measured(tw, "cleanup").usage()}
        listing = Measured(tw, "list")
        figures["list"] = listing.usage()
        assert listing.out.read_text().count("complete") == count
        tw.config.write_text("[retention]\nraw = 1s\n")
        figures["cleanup, all due"] = Measured(tw, "cleanup").usage()
        assert not os.listdir(tw.state / "evidence")
        # With no key, that has left a line to sign and a note in index/ for each.
        forge.host_key(tw)
        tw.config.write_text("[retention]\nraw = 1s\nexport = 1s\n")
        figures["cleanup, notes and lines"] = Measured(tw, "cleanup").usage()
        assert len(ledgers.lines(tw)) == count and not os.listdir(tw.state / "index")
        for top in ("keys", "ledger"):
            shutil.rmtree(tw.state / top)
        return figures

    judge(measure(10000), measure(100000), more_mib=4)
