"""A stock Debian guest with no proxy setting, behind a transparent gateway and in a simulation."""
import pytest

import addresses as at
import policies
from controlled import closed
from lab import assert_clean
from network import sh
from verdicts import EVERYTHING

transparent = pytest.mark.xdist_group("transparent")
simulated = pytest.mark.xdist_group("simulated")
both = pytest.mark.parametrize("mode", [
    pytest.param(mode, marks=pytest.mark.xdist_group(mode)) for mode in policies.UNMODIFIED])


def decrypted_urls(run):
    capture = run.tw.folder / "export.pcapng"
    run.tw("export", run.bundle.id, "--pcapng", capture)
    return sh("tshark", "-n", "-r", capture, "-Y", "tls && http.request", "-T", "fields", "-e",
              "http.request.full_uri").split()


@both
def test_an_idle_boot_gets_its_lease_from_the_gateway_and_is_clean(recorded, mode):
    run = recorded(mode, mode).runs["idle"]
    assert f" {at.GUEST}/24" in run.output
    assert_clean(run)


@both
def test_the_self_check_passes_and_is_confirmed(recorded, mode):
    run = recorded(mode, mode).runs["self_check"]
    assert "result=pass" in run.output and "caught:192.0.2.1:80" in run.output, run.output
    run.tw("selfcheck", "confirm", run.bundle.id)
    assert_clean(run)


@transparent
def test_apt_pip_and_git_over_https_and_ssh_work(recorded):
    run = recorded("transparent", "transparent").runs["build"]
    assert "hello from apt" in run.output and "hello from pip" in run.output
    assert run.output.count("main -> main") == 3
    assert {line["bound_port"] for line in closed(run.bundle, name="git.example")} == {22, 80, 443}
    assert any(row["scheme"] == "https" and row["path"].endswith(".whl")
               for row in assert_clean(run)["http"])
    assert "https://pip.example/simple/greeting/" in decrypted_urls(run)


@transparent
def test_a_clone_from_a_read_name_works_and_a_push_is_refused(recorded):
    place = recorded("transparent", "transparent")
    run = place.runs["read_only_remote"]
    assert "cloned" in run.output and run.output.endswith("refused\n") and "403" in run.output
    asked = [path for name, path, _ in place.outside.sites.requests if name == "shop.example"]
    assert set(asked) == {"/project.git/info/refs", "/project.git/git-upload-pack"}
    assert [row["path"] for row in run.report()["http"] if row["action"] == "blocked"] == [
        "/project.git/info/refs?service=git-receive-pack"]


@simulated
def test_the_sample_shows_every_url_and_nobody_outside_sees_a_packet(recorded):
    place = recorded("simulated", "simulated")
    report = place.runs["sample"].report()
    assert {(row["name"], row["path"], row["simulated"]) for row in report["http"]} == {
        ("short.example", "/go/1", True), ("short.example", "/go/2", True),
        ("beacon.example", "/api/poll?id=4711", True), ("drop.example", "/api/upload", True),
        ("198.51.100.77", "/api/config", True)}
    assert {finding["kind"] for finding in report["findings"]} == EVERYTHING, report["findings"]
    [upload] = closed(place.runs["sample"].bundle, name="drop.example")
    assert (place.runs["sample"].bundle.path / "sent" / upload["sha256"]).stat().st_size == (
        1946 * 1024)
    assert decrypted_urls(place.runs["secure_download"]) == ["https://stage.example/next.sh?id=7"]
    assert place.packets_outside == 0
