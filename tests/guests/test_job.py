"""The stock Debian guest as a job's golden image: under libvirt, by the queue, to a receiver."""
import contextlib
import os
import subprocess

import pytest

import content
import network
import product
from libvirtd import Libvirt
from receiver import Receiver
from sandbox import Sandbox, sha256
from scenes import JOBS
from verdicts import EVERYTHING


@pytest.fixture
def box(plain_build, folder, cleanup):
    if os.geteuid() != 0:
        pytest.fail("the lab makes namespaces and taps: run 'sudo make test-guests'")
    host = cleanup.enter_context(contextlib.closing(network.Namespace()))
    cleanup.enter_context(host.entered())
    tw = cleanup.enter_context(contextlib.closing(product.Tapwitness(plain_build, folder)))
    box = Sandbox(tw)
    box.prefix = cleanup.enter_context(contextlib.closing(Libvirt(tw, None))).inside
    return box


def test_the_sample_goes_from_a_request_to_a_post(box, plain_build, checkout, cleanup):
    tw, image = box.tw, (plain_build / "debian/disk").resolve()
    receiver = cleanup.enter_context(contextlib.closing(Receiver(box.folder)))
    content.put(box.folder / "simulated/short.example/go/1", "#!/bin/sh\necho second stage\n")
    (box.folder / "policy").write_text(
        (checkout / "units/policies/simulated.policy").read_text().replace(
            "#files = /srv/simulated", "files = simulated"))
    golden = network.sh("openssl", "sha256", "-r", image)[:64]
    box.configure(receiver.section, hypervisor="libvirt", image=image, image_sha256=golden,
                  memory="768MiB", timeout="10m", command='python3 "$SAMPLE" 15')
    name = box.request((JOBS / "sample.py").read_text())
    worker = subprocess.run([*box.prefix, *tw.argv("job", "work")], env=tw.env, timeout=700)
    assert worker.returncode == 0, tw("report", "box").stdout

    [notice], [bundle] = receiver.accepted, tw.bundles("box")
    assert (notice["job"]["sample_sha256"], notice["job"]["outcome"]) == (name, "reported")
    assert notice["verdict"] == "needs a look" and notice["simulated"]
    assert {finding["kind"] for finding in notice["findings"]} == EVERYTHING
    job = bundle.check().manifest["job"]
    assert (job["image_sha256"], job["policy_sha256"]) == (golden, sha256(box.folder / "policy"))
    assert b"Linux version" in bundle.serial() and b"ended with 0" in bundle.serial()
    assert "second stage" in (bundle.path / "results/stdout").read_text()
    assert (tw.state / "exports" / bundle.id / "report.html").exists()
    assert box.states() == [("done", name)]
    box.assert_nothing_is_left()
