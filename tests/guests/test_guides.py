"""Each guide, followed to the letter on a bare host. Only Proxmox and R2 are stand-ins."""
import contextlib
import json
import os
import shutil

import pytest

import addresses as at
import guide
import network
from bare_host import BareHost
from guide_servers import Internet

# What a new node has, with the lab's qm and pvesm.
PROXMOX = """
apt-get update
apt-get install -y --no-install-recommends ifupdown2 iptables python3 curl qemu-{system-x86,utils}
mkdir -p /etc/pve/qemu-server /run/{network,qemu-server} /var/lock/qemu-server /var/lib/vz
printf 'dir: local\\n\\tpath /var/lib/vz\\n\\tcontent iso,vztmpl,backup\\n' >/etc/pve/storage.cfg
ln -s /etc/pve /run/qemu-server /usr/local/
ln -s /var/lib/vz/snippets/tapwitness /usr/local/hook
printf '#!/bin/sh\\nip link set "$1" up master "$BRIDGE"\\n' | install /dev/stdin /usr/local/ifup
"""


@pytest.fixture
def internet(plain_build, folder, cleanup):
    if os.geteuid() != 0:
        pytest.fail("the lab makes namespaces and taps: run 'sudo make test-guests'")
    cleanup.enter_context(cleanup.enter_context(contextlib.closing(network.Namespace())).entered())
    # A new namespace takes this from the machine, and a bare host does not forward.
    network.sysctl("net/ipv4/ip_forward", 0)
    return Internet((plain_build / "bare-host/mirror").resolve(strict=True), folder, cleanup)


@pytest.fixture
def host(package, internet, plain_build, control_group, folder, cleanup):
    host = BareHost((plain_build / "bare-host/root").resolve(), control_group, folder, cleanup)
    (host.root / "etc/resolv.conf").write_text(f"nameserver {at.RESOLVER}\n")
    shutil.copy(internet.certificate[0], host.root / "usr/local/share/ca-certificates")
    host.run("update-ca-certificates")
    shutil.copy(package, host.root / "root")
    return host


def test_a_malware_sandbox(host, internet, checkout):
    guide.follow(checkout / "docs/guide-sandbox.md", host)
    [job] = json.loads(host.run("tapwitness job list --json"))["jobs"]
    summary = json.loads(host.run(f"tapwitness report {job['run']} --summary"))
    assert (job["state"], summary["job"]["outcome"], summary["simulated"]) == (
        "done", "reported", True)
    assert "/payload.sh" in (host.root / "root/report.html").read_text()
    bundle = f"/var/lib/tapwitness/evidence/{job['run']}"
    assert "denied" in host.run(f"! runuser -u intake -- cat {bundle}/manifest.json")
    assert host.run("virsh list --all --name").strip() == ""


def test_a_link_and_file_checker(host, internet, plain_build, checkout):
    store = internet.serve_r2(plain_build, "checker", "YOUR-KEY-ID", "YOUR-SECRET-KEY")
    secret = host.root / "etc/tapwitness/notify.secret"
    workflow = internet.serve_workflow("/hooks/tapwitness", lambda: secret.read_text().strip())
    for name in ("qm", "pvesm"):
        shutil.copy(checkout / "tests/lab/jobs/stand-in-qm", host.root / "usr/local/sbin" / name)
    host.run(PROXMOX)
    guide.follow(checkout / "docs/guide-checker.md", host)

    network.wait_until(lambda: len(set(workflow.runs())) == 2, "both posts", 120)
    posts = {post["job"]["profile"]: post for post in workflow.accepted}
    assert {name: (post["verdict"], post["completeness"]) for name, post in posts.items()} == {
        "link": ("no red flags", "complete"), "file": ("needs a look", "complete")}
    assert "198.51.100.77" in host.run(f"curl -fsS '{posts['file']['report_url']}'")
    assert "example.com" in internet.web.hosts
    fetched = store.list_objects_v2(
        Bucket="checker", Prefix=f"evidence/830/{posts['link']['run']}/results/")["Contents"]
    assert b"<p>An example.</p>\n" in [
        store.get_object(Bucket="checker", Key=row["Key"])["Body"].read() for row in fetched]


def test_a_ci_runner(host, internet, checkout):
    guide.follow(checkout / "docs/guide-runner.md", host)
    verdicts = [[run["verdict"] for run in json.loads(
        host.run(f"tapwitness list --label job={job} --json"))["bundles"]] for job in (1, 2)]
    assert verdicts == [["no red flags"], ["suspicious"]]
    assert ("example.com" in internet.web.hosts, internet.lan.hosts) == (True, set())
    host.run(f"bash -c 'printf \"GET / HTTP/1.0\\r\\nHost: host\\r\\n\\r\\n\" >&3; cat <&3' "
             f"3<>/dev/tcp/{at.LAN_ROUTER}/80")
    assert internet.lan.hosts == {"host"}
    host.run("tapwitness firewall verify runner-1; tapwitness audit")
