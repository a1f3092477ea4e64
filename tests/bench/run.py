"""The benchmarks: run.py BUILD [NAME...]. Each compares two things in turn and prints medians."""
import contextlib
import pathlib
import sys
import tempfile

import capture
import config_growth
import containment
import fleet
import in_line
import jobs
import network
import product
import proxies
import reports
import storage

BENCHMARKS = [in_line.frame_cost, in_line.whole_stream, capture.floods, capture.edges,
              capture.first_frames, capture.stream, capture.idle, containment.pinholes,
              containment.hooks, config_growth.growth, storage.upload, storage.many,
              reports.report, proxies.gateway, proxies.transparent, proxies.inspected, jobs.jobs,
              fleet.search, fleet.remote_search, fleet.indexing, fleet.audit, fleet.arming]


def main(build, *names):
    for benchmark in BENCHMARKS:
        if names and benchmark.__name__ not in names:
            continue
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, \
                network.Namespace().entered(), \
                contextlib.closing(product.Tapwitness(pathlib.Path(build),
                                                      pathlib.Path(folder))) as tw:
            benchmark(tw)


if __name__ == "__main__":
    main(*sys.argv[1:])
