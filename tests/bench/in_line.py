"""Recording in line, against the same rules alone, and with tcpdump, zstd and openssl."""
import collections
import contextlib
import os
import re
import shutil
import statistics
import time

import battery
import network
import packets
import proxies
from capture import DRAIN_SECONDS, download, start_ours, start_peer, stop_ours, stop_peer
from measure import flood, show, timed
from network import sh

ROUNDS = 3
# Well within every ring, so that each contender keeps, and pays for, every frame.
BURST = 10000


@contextlib.contextmanager
def rules_alone(tw, tap):
    """The run's rules, loaded by nft, with a lease that does not end."""
    text = tw("firewall", "render", "--policy", tw.folder / "policy", "--interface",
              battery.NIC.replace("tap0", tap)).stdout
    text = re.sub(r"table netdev \S+", f"table netdev {tap}", text)
    sh("nft", "-f", "-", input=text.replace("set lease {", f'set lease {{\nelements = {{ {tap} }}'))
    yield
    assert "packets 0 " in sh("nft", "list", "counter", "netdev", tap, "drop_no_lease")
    sh("nft", "delete", "table", "netdev", tap)


def cost_once(tw, frames, count):
    """Three taps get short bursts in turn, since the differences are less than the machine drifts.

    Returns nanoseconds for a frame: the sender's on each tap, and then the two recorders'.
    """
    with contextlib.ExitStack() as cleanup:
        taps = [cleanup.enter_context(contextlib.closing(network.Tap(name)))
                for name in ("bare", "ours", "tap0")]
        cleanup.enter_context(rules_alone(tw, "bare"))
        cleanup.enter_context(rules_alone(tw, "tap0"))
        os.sync()
        peer = start_peer(tw, "tcpdump")
        run = start_ours(tw, "--policy", tw.folder / "policy", "--capture", "inline",
                         nic=battery.NIC.replace("tap0", "ours"))
        time.sleep(DRAIN_SECONDS)
        bursts = [[flood(tw, tap, frames, BURST).cpu for tap in taps]
                  for _ in range(count // BURST)]
        time.sleep(DRAIN_SECONDS)
        ours, theirs = stop_ours(tw, run, count), stop_peer(tw, peer, with_glue=True)
    tw("cleanup")
    assert ours.kept == theirs.kept == count
    return *map(statistics.mean, zip(*bursts)), ours.cpu * 1e9 / count, theirs.glue * 1e9 / count


def frame_cost(tw):
    (tw.folder / "policy").write_text(battery.POLICY)
    for size, count, target in ((64, 1500000, 0.5), (1514, 400000, 0.35)):
        fill = os.urandom if size > 64 else bytes
        frames = [packets.ip(battery.WEB, packets.udp(9, payload=i.to_bytes(4, "big")
                                                      + fill(size - 46))) for i in range(8000)]
        rounds = [cost_once(tw, frames, count) for _ in range(ROUNDS)]
        bare, recorded, peer, ours, glue = map(statistics.mean, zip(*rounds))
        tools = "tcpdump + zstd -1 + openssl"
        show(f"{size} B, CPU for a frame, with what it adds to the sender's", "ns", target,
             {"tapwitness": ours + recorded - bare, tools: glue + peer - bare})
        show(f"{size} B, the same without the sender", "ns", None,
             {"tapwitness": ours, tools: glue})
        show(f"{size} B, the sender's CPU", "ns", 1.1 if size == 64 else None,
             {"in line": recorded, "the rules alone": bare, "with tcpdump": peer})


def whole_stream(tw):
    """The run may put hashing off, so the stream is also timed up to the seal."""
    with contextlib.ExitStack() as cleanup:
        internet, site = proxies.web(tw, cleanup)
        (site / "noise").write_bytes(os.urandom(128 << 20))
        (tw.folder / "policy").write_text(battery.POLICY)
        guest = internet.guest().boot()
        copy = tw.folder / "copy"
        rounds = collections.defaultdict(list)
        for _ in range(ROUNDS):
            os.sync()
            tw.start("--policy", tw.folder / "policy", "--capture", "inline", "--ring-size",
                     "64MiB", nic=battery.NIC)
            seconds = 1024 / download(guest)
            sealing = timed(lambda: tw("stop", "vm")) / 1000
            bundle = tw.bundles()[-1].check()
            assert sum(path.stat().st_size for path in bundle.segments()) > 1 << 30
            shutil.rmtree(bundle.path)
            tw("firewall", "remove", "vm")
            os.sync()
            stock = timed(lambda: sh("taskset", "-c", "0", "sh", "-c",
                                     'cat "$@" >"$0" && openssl dgst -sha256 "$0"', copy,
                                     *[site / "noise"] * 8)) / 1000
            syncing = timed(lambda: sh("sync", copy)) / 1000
            copy.unlink()
            for name, value in enumerate((seconds, stock, seconds + sealing, stock + syncing)):
                rounds[name].append(1024 / value)
        ours, stock, sealed, synced = map(statistics.median, rounds.values())
        print("Every bundle is complete, so no frame passed that was not kept.")
        show("A TCP stream", "MiB/s", 0.8, {"in line": ours, "cat, then openssl": stock}, True)
        show("The same, until it is on disk", "MiB/s", 0.8,
             {"sealed": sealed, "cat, openssl and sync": synced}, True)
