"""campaign.py BUILD SECONDS [TARGET...]: runs libFuzzer on each target, two at a time."""
import concurrent.futures
import functools
import os
import pathlib
import re
import subprocess
import sys

import seeds


def fuzz(build, seconds, target):
    corpus, log = build / "corpus" / target, build / f"{target}.log"
    seeds.write(target, corpus)
    with open(log, "w") as out:
        status = subprocess.run(
            [build / "fuzzer", f"-max_total_time={seconds}", "-timeout=25", "-print_final_stats=1",
             f"-artifact_prefix={build}/{target}-", "-close_fd_mask=1", corpus],
            env={**os.environ, "FUZZ_TARGET": target}, stderr=out).returncode
    runs = re.findall(r"executed_units: (\d+)", log.read_text(errors="replace"))
    print(f"{target}: {''.join(runs[-1:])} inputs, {f'FAILED; see {log}' if status else 'ok'}",
          flush=True)
    return status


def main(build, seconds, *targets):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return any(list(pool.map(functools.partial(fuzz, pathlib.Path(build), seconds),
                                 targets or seeds.SEEDS)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
