"""on_sealed, and taps in another network namespace."""
import os

import network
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
