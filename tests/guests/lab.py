"""A host with tapwitness on it, which makes a run of each job and keeps what it recorded."""
import contextlib
import dataclasses
import os
import pathlib
import shutil

import addresses as at
import browser
import network
import outside
import product


@dataclasses.dataclass
class Run:
    tw: product.Tapwitness
    bundle: product.Bundle
    output: str

    def report(self, *args, status=0):
        return self.tw.json("report", self.bundle.id, *args, status=status)

    def text(self, *args):
        return self.tw("report", self.bundle.id, *args).stdout


def assert_clean(run):
    report = run.report()
    assert (report["verdict"], report["findings"]) == ("no red flags", []), run.text()
    return report


class Lab:
    def __init__(self, name, build, folder, cleanup, policy, lease=at.GUEST):
        self.name, self.folder, self.cleanup = name, folder, cleanup
        self.image = (build / "debian").resolve(strict=True)
        self.runs = {}
        host = cleanup.enter_context(contextlib.closing(network.Namespace()))
        cleanup.enter_context(host.entered())
        self.outside = outside.Outside(folder, self.image, cleanup, lease)
        self.tw = cleanup.enter_context(contextlib.closing(product.Tapwitness(build, folder)))
        (folder / "policy").write_text(policy)

    def start(self, *args, ip=at.GUEST):
        self.tw.start("--policy", self.folder / "policy", *args,
                      nic=f"tap0,mac={network.GUEST_MAC},ip={ip}")
        port = ("bridge", "link", "show", "dev", "tap0")
        network.wait_until(lambda: "forwarding" in network.sh(*port), "the bridge's port")

    def has_seen(self, name):
        return name in self.tw("report", "vm", "--json").stdout

    def keep(self, job, bundle, output=""):
        run = self.runs[job] = Run(self.tw, bundle, output)
        if results := os.environ.get("GUEST_RESULTS"):
            write_out(run, pathlib.Path(results, f"{self.name}-{job}").resolve())


def write_out(run, target):
    shutil.rmtree(target, ignore_errors=True)
    bundle = run.bundle
    while bundle:
        shutil.copytree(bundle.path, target / "state/evidence" / bundle.id)
        previous = bundle.manifest.get("previous")
        bundle = previous and run.tw.bundle(bundle.path.with_name(previous["run"]))
    shutil.copytree(run.tw.state / "keys", target / "state/keys")
    (target / "report.txt").write_text(run.text())
    (target / "report.html").write_text(run.text("--html"))
    with contextlib.closing(network.Namespace()) as nowhere, nowhere.entered(), \
            contextlib.closing(browser.Browser(run.tw.folder)) as page:
        page.open(target / "report.html")
        (target / "report.png").write_bytes(page.screenshot(1280, 900))
