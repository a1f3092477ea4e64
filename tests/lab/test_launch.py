"""on_sealed, and taps in another network namespace."""
import os

import pytest

import network
import tracing
from battery import NIC
from network import sh, wait_until
from packets import ip, tcp


def test_on_sealed_gets_every_bundle_also_a_salvaged_one(tw, tap, folder):
    (folder / "picked").mkdir()
    supervisor = tw.start("--rollover", "1s", "--on-sealed", f"ln -s -t {folder}/picked")
    wait_until(lambda: len(tw.bundles()) == 2 and os.listdir(folder / "picked"))
    supervisor.kill()
    tw("cleanup")
    tw.finish(tw.record("--on-sealed", f"ln -s -t {folder}/picked", "--", "true"))
    wait_until(lambda: sorted(os.listdir(folder / "picked")) == [b.path.name for b in tw.bundles()])
    result = tw("start", "--name", "vm", "--interface", NIC, "--on-sealed", "no-such", status=2)
    assert "no program" in result.stderr


@pytest.mark.parametrize("journal_left", [False, True])
def test_a_kill_in_a_rollover_costs_neither_bundle_its_on_sealed(tw, tap, folder, journal_left):
    """One is signed and its command is about to start; the other has only its first journal."""
    told = folder / "told"
    told.touch()
    tracing.kill_at_next_fork(
        tw.start("--rollover", "1s", "--on-sealed", f"sh -c 'echo $0 >> {told}'"))
    *_, signed, opened = tw.bundles()
    assert str(signed.path) not in told.read_text()
    tw("verify", signed.path)
    if journal_left:
        retired = tw.state / f"run/{signed.id}.sealed"
        retired.rename(retired.with_suffix(".json"))
    before = signed.contents()

    def salvaged():
        tw("cleanup")
        return not (tw.state / "run/vm").exists()

    wait_until(salvaged, "the salvage")
    paths = [str(bundle.path) for bundle in tw.bundles()]
    wait_until(lambda: sorted(told.read_text().split()) == paths, "one call for each bundle")
    assert signed.contents() == before and opened.manifest["end_reason"] == "interrupted"


def test_on_sealed_finds_a_bundle_that_verifies(tw, tap, folder):
    verify = " ".join(tw.argv("verify"))
    tw.finish(tw.record("--on-sealed", f"sh -c '{verify} $0; echo $? > {folder}/status'",
                        "--", "true"))
    wait_until(lambda: (folder / "status").exists() and (folder / "status").read_text())
    assert (folder / "status").read_text() == "0\n" and not (tw.state / "run/vm").exists()


def test_a_jailed_tap_is_contained_and_command_stays_outside(tw, namespace, make_tap, folder):
    network.ip("address add 203.0.113.1/32 dev lo")
    jail = namespace()
    with jail.entered():
        tap = make_tap()
    (folder / "policy").write_text("[egress]\nmode = internet\n")
    run = tw.record("--netns", jail.path, "--policy", folder / "policy", "--", "sh", "-c",
                    f"readlink /proc/self/ns/net > {folder}/ns.new; mv {folder}/ns.new {folder}/ns;"
                    "exec sleep 100", nic=NIC)
    tap.write(ip("203.0.113.1", tcp(443)))
    assert tw.denials()["host"] == 1 and sh("nft", "list", "ruleset") == ""
    wait_until((folder / "ns").exists)
    assert (folder / "ns").read_text().strip() == os.readlink("/proc/thread-self/ns/net")
    run.terminate()
    assert tw.finish(run).nic["frames_from_guest"] == 1
    assert "no-such" in tw("start", "--name", "vm", "--interface", NIC, "--netns", "no-such",
                           status=1).stderr
