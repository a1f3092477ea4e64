"""Taking measurements in turn, and printing their medians."""
import collections
import pathlib
import statistics
import subprocess
import tempfile
import time

ROUNDS = 9
PerFrame = collections.namedtuple("PerFrame", "elapsed cpu")  # nanoseconds


def compare(title, unit, target, contenders, rounds=ROUNDS, at_least=False):
    """contenders maps two or more names to functions that each take one measurement."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            samples[name].append(measure())
    show(title, unit, target, {name: statistics.median(values) for name, values in samples.items()},
         at_least)


def show(title, unit, target, samples, at_least=False):
    """The ratio is that of the first two figures."""
    medians = list(samples.values())
    ratio = medians[0] / medians[1]
    figures = ", ".join(f"{name} {value:.0f} {unit}" for name, value in zip(samples, medians))
    met = target and (ratio >= target if at_least else ratio <= target)
    verdict = f" (target {target}: {'met' if met else 'MISSED'})" if target else ""
    print(f"{title}: {figures}; ratio {ratio:.2f}{verdict}", flush=True)


def flood(tw, tap, frames, count):
    argv = [tw.program.parent / "bench/flood", tap.fd, len(frames[0]), count]
    return PerFrame(*map(float, subprocess.check_output(
        map(str, argv), input=b"".join(frames), pass_fds=[tap.fd]).split()))


def timed(action):
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def run(argv, **options):
    """Returns the milliseconds and the peak memory in MiB of a program, which must succeed."""
    with tempfile.NamedTemporaryFile() as usage:
        milliseconds = timed(lambda: subprocess.run(
            ["time", "-f", "%M", "-o", usage.name, *map(str, argv)], check=True,
            **{"stdout": subprocess.DEVNULL, **options}))
        return milliseconds, int(pathlib.Path(usage.name).read_text()) / 1024
