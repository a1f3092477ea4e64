"""Recording passively, against tcpdump, dumpcap and netsniff-ng. Each has a ring of 64 MiB."""
import collections
import contextlib
import os
import pathlib
import re
import shutil
import signal
import statistics
import subprocess
import time

import battery
import network
import proxies
from measure import flood, show
from network import sh, wait_until

ROUNDS = 3
# The peers write out a block that is not full only after a second.
DRAIN_SECONDS = 1.3
PEERS = {
    "tcpdump": "tcpdump -Z root -B 65536 -i tap0 -w {}",
    "dumpcap": "dumpcap -q -B 64 -i tap0 -w {}",
    "netsniff-ng": "netsniff-ng --silent --no-sock-mem --notouch-irq -S 64MiB -i tap0 -o {}",
}
Result = collections.namedtuple("Result", "kept cpu glue value", defaults=(None, None))


def cpu_of(process):
    """Waits, and returns the seconds that it and its children used."""
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime


def cpu_for(*argv):
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL)
    seconds = cpu_of(process)
    assert process.returncode == 0
    return seconds


def start_peer(tw, name):
    tw.children.append(subprocess.Popen(PEERS[name].format(tw.folder / "peer.pcap").split(),
                                        stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
    return tw.children[-1]


def stop_peer(tw, process, with_glue=False):
    capture, packed = tw.folder / "peer.pcap", tw.folder / "peer.zst"
    os.kill(process.pid, signal.SIGINT)
    cpu = cpu_of(process)
    count = subprocess.run(["capinfos", "-Mc", capture], capture_output=True, text=True).stdout
    glue = None
    if with_glue:
        packing = cpu + cpu_for("zstd", "-q1", capture, "-o", packed)
        glue = packing + cpu_for("openssl", "dgst", "-sha256", packed)
    for path in (capture, packed):
        path.unlink(missing_ok=True)
    return Result(int((re.findall(r"packets: +(\d+)", count) or [0])[0]), cpu, glue)


def start_ours(tw, *args, **options):
    return tw.record("--ring-size", "64MiB", "--max-packets", "20GiB", *args, **options)


def stop_ours(tw, process, sent=None):
    os.kill(process.pid, signal.SIGTERM)
    cpu = cpu_of(process)
    bundle = tw.bundles()[-1]
    kept = bundle.nic["frames_from_guest"] + bundle.nic["frames_to_guest"]
    assert sent in (None, kept + bundle.nic["frames_lost"]), "a loss went uncounted"
    tw("verify", bundle.path)
    shutil.rmtree(bundle.path)
    return Result(kept, cpu)


def under(tw, name, load, sent=None, *args, **options):
    """Runs a load while one of the four records tap0."""
    os.sync()
    process = start_ours(tw, *args, **options) if name == "tapwitness" else start_peer(tw, name)
    time.sleep(DRAIN_SECONDS)
    value = load()
    time.sleep(DRAIN_SECONDS)
    return (stop_ours(tw, process, sent) if name == "tapwitness"
            else stop_peer(tw, process))._replace(value=value)


def in_turn(measure):
    """Returns a function that gives the median of something, for one of the four."""
    results = collections.defaultdict(list)
    for _ in range(ROUNDS):
        for name in ("tapwitness", *PEERS):
            results[name].append(measure(name))
    return lambda name, figure: statistics.median(map(figure, results[name]))


def show_kept(title, median):
    kept = {name: median(name, lambda r: r.kept) for name in ("tapwitness", *PEERS)}
    show(f"{title}, kept", "frames", 1, dict(sorted(
        kept.items(), key=lambda item: (item[0] != "tapwitness", -item[1]))), at_least=True)


def floods(tw):
    for title, size, count in (("Small frames", 64, 1500000), ("Large frames", 1514, 400000)):
        frames = [network.frame(i, size, noise=size > 64) for i in range(8000)]

        def measure(name):
            with contextlib.closing(network.Tap()) as tap:
                return under(tw, name, lambda: flood(tw, tap, frames, count), count)
        show_kept(title, in_turn(measure))


def edges(tw):
    """A peer needs the link to exist, so it starts the moment that the link is up."""
    def measure(name, head):
        process = start_ours(tw) if name == "tapwitness" else None
        with contextlib.closing(network.Tap(up=False)) as tap:
            # A hypervisor makes the tap, and then runs a script that sets it up.
            network.ip("link set tap0 up")
            process = process or start_peer(tw, name)
            time.sleep(0 if head else DRAIN_SECONDS)
            for number in range(1000):
                tap.send([number])
                time.sleep(0.001 if head else 0)
            if not head:
                tap.close()
            time.sleep(DRAIN_SECONDS)
            return stop_ours(tw, process, 1000) if name == "tapwitness" else stop_peer(tw, process)

    for title, head in (("head", True), ("tail", False)):
        median = in_turn(lambda name: measure(name, head))
        print(f"Lost of 1,000 at the {title} (target 0):", ", ".join(
            f"{name} {1000 - median(name, lambda r: r.kept)}" for name in ("tapwitness", *PEERS)))


def first_frames(tw):
    """The sender makes the tap, sets it up and writes, with nothing in between."""
    runs, lost = 50, 0
    for _ in range(runs):
        process = start_ours(tw)
        time.sleep(0.1)
        with contextlib.closing(network.Tap()) as tap:
            tap.send(range(10))
        lost += stop_ours(tw, process, 10).kept < 10
    print(f"Runs that lost a first frame (target 0): {lost} of {runs}")


def download(guest):
    """1 GiB. Returns the MiB a second."""
    url = f"http://{battery.WEB}/noise"
    seconds = guest.curl("-f", "-w", "%{time_total} ", *["-o", "/dev/null", url] * 8)
    return 1024 / sum(map(float, seconds.split()))


def stream(tw):
    with contextlib.ExitStack() as cleanup:
        internet, site = proxies.web(tw, cleanup)
        (site / "noise").write_bytes(os.urandom(128 << 20))
        (tw.folder / "policy").write_text(battery.POLICY)
        guest = internet.guest().boot()

        def measure(name):
            result = under(tw, name, lambda: download(guest), None, "--policy",
                           tw.folder / "policy", "--capture", "passive", nic=battery.NIC)
            tw("firewall", "remove", "vm", status=None)
            return result
        median = in_turn(measure)
        show("A TCP stream", "MiB/s", 0.95, {name: median(name, lambda r: r.value)
                                             for name in ("tapwitness", *PEERS)}, at_least=True)
        show_kept("A TCP stream", median)


def idle(tw):
    seconds = 20
    (tw.folder / "policy").write_text(battery.POLICY)

    def busy(processes):
        return sum(int(path.read_text().split()[0]) for process in processes
                   for path in pathlib.Path(f"/proc/{process.pid}/task").glob("*/schedstat")) / 1e9

    def memory(process):
        maps = re.findall(r"(?ms)^[0-9a-f]+-[0-9a-f]+ ([^\n]*).*?^Pss: +(\d+)",
                          pathlib.Path(f"/proc/{process.pid}/smaps").read_text())
        return sum(int(size) for name, size in maps
                   if not re.search("socket:|bpf-map", name)) / 1024

    with contextlib.closing(network.Tap()):
        ours = [tw.start("--policy", tw.folder / "policy", nic=battery.NIC), tw.recorder()]
        peer = [start_peer(tw, "tcpdump")]
        wait_until(lambda: "tcpdump" in sh("ss", "-0p"))
        before = busy(ours), busy(peer)
        time.sleep(seconds)
        for name, processes, start in zip(("tapwitness", "tcpdump"), (ours, peer), before):
            print(f"Idle, {name}: {(busy(processes) - start) / seconds:.2%} of a core, "
                  f"{sum(map(memory, processes)):.1f} MiB beside the ring")
        print("(targets for tapwitness: 0.5% and 12 MiB)")
        tw.stop()
