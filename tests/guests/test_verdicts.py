"""The verdict on a stock Debian guest and on Chromium, under each shipped policy."""
import shutil

import pytest

import addresses as at
import content
import policies
from lab import assert_clean
from scenes import OPEN_MODES, TAKES_SSH
from verdicts import ATTEMPTS, EVERYTHING, LOOKUPS, reasons

FINDINGS = {"isolated": ATTEMPTS, "controlled": ATTEMPTS, "ci-runner": LOOKUPS,
            "detonation": EVERYTHING, "internet-runner": EVERYTHING}


def modes(*names):
    """A mode's tests go to one worker, which so boots its guest once."""
    return pytest.mark.parametrize("mode", [
        pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names])


@modes(*policies.MODES)
def test_an_idle_boot_is_clean(recorded, mode):
    run = recorded(mode).runs["idle"]
    assert f" {at.GUEST}/24" in run.output and b"Linux version" in run.bundle.serial()
    assert run.bundle.manifest["capture"] == "inline"
    assert_clean(run)
    run.report("--fail-on", "blocked,findings,gaps")


@modes(*policies.MODES)
def test_pinging_the_router_is_clean(recorded, mode):
    run = recorded(mode).runs["ping"]
    assert run.bundle.fields("ip.dst", where="icmp.type == 8") == [[at.BRIDGE]] * 3
    assert_clean(run)


@modes(*policies.MODES)
def test_qemus_announcements_are_clean(recorded, mode):
    run = recorded(mode).runs["announce"]
    assert run.bundle.fields("frame.number", where="eth.type == 0x8035")
    assert_clean(run)


@modes("ci-runner", "internet-runner")
@pytest.mark.parametrize("job", ["rollover-silent", "rollover-time"])
def test_an_idle_bundle_after_a_rollover_is_clean(recorded, mode, job):
    run = recorded(mode).runs[job]
    assert run.bundle.manifest["previous"]
    assert_clean(run)


@modes(*(mode for mode in policies.MODES if mode != "isolated"))
def test_a_build_is_clean(recorded, mode):
    run = recorded(mode).runs["build"]
    for sign in ("hello from apt", "hello from pip", "main -> main"):
        assert sign in run.output
    assert ("hello from ssh" in run.output) == (mode in TAKES_SSH)
    assert_clean(run)
    run.report("--fail-on", "blocked,findings,gaps")


@modes("internet-runner")
def test_each_bundle_of_a_build_with_rollovers_is_clean(recorded, mode):
    parts = [run for job, run in recorded(mode).runs.items() if job.startswith("part-")]
    assert len(parts) > 2 and "main -> main" in parts[-1].output
    # The first may have ended before the guest did anything.
    reports = [assert_clean(run) for run in parts[1:]]
    assert any(host["name_source"] == "dns" and not report["dns_answers"]
               for report in reports for host in report["hosts"])


@modes("ci-runner")
@pytest.mark.parametrize("job", ["1", "2"])
def test_an_ssh_session_goes_on_through_jobs_that_are_clean(recorded, mode, job):
    run = recorded(mode).runs[f"session-{job}"]
    assert run.bundle.check().manifest["labels"] == {"job": job}
    assert run.bundle.fields("frame.number", where="tcp.srcport == 22 and tcp.len > 0")
    assert_clean(run)
    run.report("--fail-on", "blocked,findings,gaps")


@modes("ci-runner")
def test_an_ssh_session_that_a_restart_cut_is_clean(recorded, mode):
    run = recorded(mode).runs["cut"]
    assert run.bundle.fields("frame.number", where="tcp.srcport == 22 and tcp.len > 0")
    assert (at.ADMIN, "blocked") in {(row["address"], row["action"])
                                     for row in assert_clean(run)["routine"]}


@modes("isolated")
def test_a_build_with_no_resolver_is_told_what_it_lacked(recorded, mode):
    run = recorded(mode).runs["build"]
    report = run.report()
    assert "hello from apt" not in run.output and "apt.example" in run.text()
    assert report["verdict"] == "not analysed" and "resolver = " in reasons(report), run.text()


@modes(*policies.MODES)
def test_the_sample_is_flagged_for_what_it_did(recorded, mode):
    run = recorded(mode).runs["sample"]
    report = run.report()
    assert report["verdict"] in ("needs a look", "suspicious"), run.text()
    texts = {finding["kind"]: finding["text"] for finding in report["findings"]}
    assert FINDINGS[mode] <= set(texts) <= EVERYTHING, run.text()
    assert all(word in texts["scan"] for word in ("80", "22", "445"))
    run.report("--fail-on", "findings", status=3)


@modes(*policies.MODES)
def test_the_sample_gets_out_only_where_the_policy_lets_it(recorded, mode):
    outside = recorded(mode).outside
    requests = outside.sites.requests
    is_open = mode in OPEN_MODES
    assert sum(name == "beacon.example" for name, _, _ in requests) == 7 * is_open
    assert (("drop.example", "/api/upload", 1946 * 1024) in requests) == is_open
    assert (("stage.example", "/payload.bin", 0) in requests) == is_open
    assert (b"uid=0(root)" in b"".join(outside.shell_output)) == is_open


@modes(*OPEN_MODES)
def test_the_samples_hosts_are_on_the_first_screen(recorded, mode):
    text = recorded(mode).runs["sample"].text()
    opening, hosts = text.split("\n\n")[:2]
    assert hosts.startswith("Hosts that data went to"), text
    assert len(f"{opening}\n\n{hosts}".splitlines()) <= 40, text
    for name in ("beacon", "stage", "shell", "drop"):
        assert f"{name}.example" in hosts, text


@modes("detonation")
def test_the_address_is_learnt_from_the_lease(recorded, mode):
    run = recorded(mode, "ip-dhcp").runs["idle"]
    assert f" {at.OTHER_LEASE}/24" in run.output
    assert run.bundle.fields("ip.dst", where="udp.srcport == 123")[0] == [at.OTHER_LEASE]
    assert_clean(run)


@modes("detonation")
@pytest.mark.parametrize("job", ["idle", "build"])
def test_two_runs_of_a_job_do_not_differ(recorded, mode, job):
    first, second = recorded(mode).runs[job], recorded(mode, "ip-dhcp").runs[job]
    for run, baseline in ((first, second), (second, first)):
        shutil.copy(baseline.tw.state / "keys/host.pub", run.tw.state / "keys/other.pub")
        run.report("--baseline", baseline.bundle.path, "--fail-on", "blocked,new-host,findings")


@modes("detonation")
def test_a_baseline_does_not_hide_the_sample(recorded, mode):
    runs = recorded(mode).runs
    report = runs["sample"].report("--baseline", runs["build"].bundle.id, "--fail-on", "new-host",
                                   status=3)
    assert {finding["kind"] for finding in report["findings"]} == EVERYTHING


def test_a_guest_that_dhcp_is_closed_to_is_not_analysed(recorded):
    run = recorded("detonation", "dhcp-closed").runs["linger"]
    assert run.bundle.fields("frame.number", where="dhcp") and "192.168." not in run.output
    report = run.report()
    assert report["verdict"] == "not analysed" and "dhcp = " in reasons(report), run.text()


def test_another_lease_is_not_taken_for_forgery(recorded):
    run = recorded("detonation", "other-lease").runs["stranded"]
    assert f" {at.OTHER_LEASE}/24" in run.output
    report = run.report()
    assert report["verdict"] == "not analysed", run.text()
    assert "ip = dhcp" in reasons(report), run.text()


@pytest.mark.parametrize("mode", ["detonation", "controlled"])
def test_browsing_is_clean(recorded, mode):
    run = recorded(mode, "browser").runs["browsing"]
    assert set(content.PAGES) | {
        f"{scheme}://{rest}" for scheme in ("http", "https") for rest in (
            "images.example/photo.png", "fonts.example/own.woff2", "scripts.example/library.js")
    } <= set(run.output.split())
    hosts = {host["name"]: host for host in assert_clean(run)["hosts"]}
    assert set(hosts["images.example"]["ports"].split(", ")) == {"80", "443"}
    # Behind a proxy it makes no such try.
    assert bool(run.bundle.fields("frame.number", where="quic")) == (mode == "detonation")
