"""What a past version wrote, or accepted, means the same to this one.

1/ holds a configuration, and a state folder without its private key. Never change them: a new
format gets a new folder. The guest fetched a listed name, was refused an unlisted one, asked for
an address, and sent one datagram past its gateway. The bundle was then uploaded and held.
"""
import contextlib
import pathlib
import shutil

import pytest

import forge
import product
from network import sh

RUN = "20261225T155928Z-e9c67013"
HASH = "bd0dfb441b5c2c2c096760846596b990ce613f33f0c822a475b9b4a197f6557e"
LABELS = {"site": "lab", "case": "format-1"}


@pytest.fixture
def tw(build, tmp_path):
    shutil.copytree(pathlib.Path(__file__).parent / "1", tmp_path, dirs_exist_ok=True)
    with contextlib.closing(product.Tapwitness(build, tmp_path)) as tw:
        tw.config = tmp_path / "etc/tapwitness.conf"
        tw.env["TAPWITNESS_CONFIG"] = str(tw.config)
        yield tw


def pick(row, *keys):
    return tuple(row[key] for key in keys)


def offline(tw, *args):
    """A policy is read against the host's addresses, so this gives it a host that has none."""
    return tw(*args, prefix=["unshare", "--net"]).stdout


@pytest.mark.once
def test_stock_tools_check_and_read_the_bundle(tw):
    [bundle] = tw.bundles()
    bundle.check()
    assert sh("sha256sum", bundle.path / "SHA256SUMS").split()[0] == HASH
    assert len(bundle.fields("frame.number")) == 25
    assert (bundle.path / "attachments/note.txt").read_text() == "A note.\n"


def test_the_bundle_verifies_until_it_is_changed(tw):
    verdict = tw.json("verify", "vm", "--require-complete")
    assert pick(verdict, "intact", "sha256", "problems") == (True, HASH, [])
    (tw.bundles()[0].path / "gateway.jsonl").write_text("")
    [problem] = tw.json("verify", "vm", status=3)["problems"]
    assert problem["file"] == "gateway.jsonl"


def test_the_bundle_tells_the_same_story(tw):
    report = tw.json("report", "vm")
    assert pick(report, "completeness", "verdict") == ("complete", "suspicious")
    assert pick(report["source"], "run", "host", "labels") == (RUN, "witness", LABELS)
    assert pick(report["totals"], "frames_from_guest", "frames_to_guest", "bytes") == (14, 11, 2166)
    assert pick(report["counters"], "compared", "disagreements") == (True, [])
    assert {pick(row, "kind", "name", "decision") for row in report["gateway"]} == {
        ("http", "www.read.example", "allowed"), ("dns", "www.read.example", "allowed"),
        ("http", "unlisted.example", "refused")}
    assert {pick(row, "name", "address", "port", "action") for row in report["destinations"]} == {
        ("www.read.example", "203.0.113.80", 4444, "blocked"),
        ("www.read.example", "198.18.0.1", 3128, "allowed"),
        ("unlisted.example", "198.18.0.1", 3128, "blocked"),
        (None, "198.18.0.1", 53, "allowed")}
    assert [pick(row, "kind", "first_seen") for row in report["console_events"]] == [
        ("segfault", "2026-12-25T15:59:29.057256Z")]
    for form in ([], ["--html"], ["--jsonl"]):
        assert "unlisted.example" in tw("report", "vm", *form).stdout


def test_the_bundle_is_searched_and_is_from_before_the_ledger(tw):
    assert tw.json("audit")["local"]["runs"]["before_ledger"] == 1
    (tw.state / "keys/host.pub").rename(tw.state / "keys/earlier.pub")
    forge.host_key(tw)
    matches = tw.json("search", "unlisted.example", "203.0.113.80", "case=format-1")["matches"]
    assert [match["run"] for match in matches] == [f"vm/{RUN}"] * 3
    assert "gateway (blocked)" in matches[0]["seen"]
    assert tw.json("list")["bundles"][0]["verdict"] == "suspicious"


def test_the_receipt_and_the_hold_count(tw):
    [hold] = tw.json("hold")["holds"]
    assert pick(hold, "run", "reason", "store") == (RUN, "a sample of format 1", "marker_only")
    [row] = tw.json("list")["bundles"]
    assert pick(row, "state", "labels", "held", "local_expires") == ("sealed", LABELS, True, None)
    assert row["stored"] == "2026-12-25T15:59:29.836253Z"
    shutil.rmtree(tw.state / "holds")
    assert tw.json("list")["bundles"][0]["local_expires"] == "2027-01-01T15:59:29.445977Z"


def test_the_configuration_and_its_policies_decide_the_same(tw):
    assert "198.18.0.10" in offline(tw, "firewall", "render", "vm")
    rules = offline(tw, "firewall", "render", "runner-1")
    assert "192.168.101.11" in rules and "limit rate over 500/second" in rules

    def explain(policy, *packets):
        text = offline(tw, "policy", "explain", tw.config.parent / f"{policy}.policy", *packets)
        return [line.split()[0] for line in text.splitlines()]

    assert explain("internet", "tcp", "192.168.1.10:443", "tcp", "192.168.1.10:80",
                   "udp", "203.0.113.9:1500", "udp", "203.0.113.9:2001") == [
        "allow", "deny", "deny", "allow"]
    assert explain("internet", "--inbound", "tcp", "192.168.1.5:22", "tcp", "192.168.1.6:22") == [
        "allow", "deny"]
    assert explain("controlled", "tcp", "198.18.0.1:3128", "tcp", "203.0.113.80:80") == [
        "allow", "deny"]
