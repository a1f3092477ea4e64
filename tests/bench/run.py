"""The benchmarks: run.py BUILD [NAME...]. Each compares two things in turn and prints medians."""
import contextlib
import pathlib
import statistics
import subprocess
import sys
import tempfile

import battery
import network
import packets
import product

ROUNDS = 9


def compare(title, unit, target, contenders):
    """contenders maps two names to functions that each take one measurement."""
    samples = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, measure in contenders.items():
            samples[name].append(measure())
    medians = [statistics.median(values) for values in samples.values()]
    ratio = medians[0] / medians[1]
    figures = ", ".join(f"{name} {value:.0f} {unit}" for name, value in zip(samples, medians))
    verdict = f" (target {target}: {'met' if ratio <= target else 'MISSED'})" if target else ""
    print(f"{title}: {figures}; ratio {ratio:.2f}{verdict}", flush=True)


def flood(tw, tap, frames, count):
    argv = [tw.program.parent / "bench/flood", tap.fd, len(frames[0]), count]
    return float(subprocess.run(map(str, argv), input=b"".join(frames), pass_fds=[tap.fd],
                                check=True, stdout=subprocess.PIPE).stdout)


def pinhole_address(number):
    return f"10.1.{number // 250}.{number % 250 + 1}"


def pinholes(tw):
    """A filter keeps the frames out of the ring, so that the rules are most of what is timed."""
    def per_packet(count, used):
        lines = "".join(f"allow = tcp {pinhole_address(i)}:443\n" for i in range(count))
        (tw.folder / "policy").write_text("[egress]\n" + lines)
        segment = packets.tcp(443, flags=packets.ACK)
        frames = [packets.ip(pinhole_address(i * count // used), segment) for i in range(used)]
        with contextlib.closing(network.Tap()) as tap:
            tw.start("--policy", tw.folder / "policy", "--filter", "arp", nic=battery.NIC)
            nanoseconds = flood(tw, tap, frames, 1000000)
        rules = tw.stop().manifest["policy"]["rules"]
        assert sum(rule["packets"] for rule in rules if rule["action"] == "allow") == 1000000
        return nanoseconds

    compare("Per packet, ten flows", "ns", 1.1,
            {"10,000 pinholes": lambda: per_packet(10000, 10),
             "10 pinholes": lambda: per_packet(10, 10)})
    compare("Per packet, a flow through every pinhole", "ns", None,
            {"10,000 pinholes": lambda: per_packet(10000, 10000),
             "10 pinholes": lambda: per_packet(10, 10)})


def main(build, *names):
    for benchmark in (pinholes,):
        if names and benchmark.__name__ not in names:
            continue
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, \
                network.Namespace().entered(), \
                contextlib.closing(product.Tapwitness(pathlib.Path(build),
                                                      pathlib.Path(folder))) as tw:
            benchmark(tw)


if __name__ == "__main__":
    main(*sys.argv[1:])
