"""The capture's mode, frames that were held, and why the network was cut."""
import json

import pytest

import forge
from battery import FORGE, RESOLVER
from packets import ROUTER, arp, ip, tcp

POLICY = f"[egress]\nmode = internet\nrouter = {ROUTER}\nresolver = {RESOLVER}\n"
WHY = "the run has a policy, and the kernel allows it"
CAUSES = {
    "recorder_silent": "the recorder died or was frozen",
    "disk": "the disk was full or failing",
    "disk_share": "max_disk was reached",
    "cap_reached": "max_packets or max_serial was reached",
    "disk_stalled": "the disk stalled until the ring was full",
    "supervisor_stalled": "the supervisor did not run",
    "nftables_busy": "the kernel's rules were locked by another change",
    "rules_outdated": "the rules could not be updated",
    "program_detached": "the recording program was detached from the tap",
}


@pytest.fixture
def sealed(tw, tap, contain):
    """Seals a run of those frames, and returns a function that rewrites its manifest."""
    def run(*frames):
        contain(POLICY)
        for frame in frames:
            tap.write(frame)
        bundle = tw.stop()

        def rewrite(from_guest=0, to_guest=0, why=WHY, **policy):
            manifest = {**bundle.manifest, "capture": "inline", "capture_reason": why}
            manifest["interfaces"][0]["frames_held"] = {"from_guest": from_guest,
                                                        "to_guest": to_guest}
            manifest["policy"]["dropped"]["unrecorded"] = from_guest
            manifest["policy"].update(policy)
            forge.reseal(tw, bundle, manifest)
        return rewrite
    return run


def statuses(tw):
    return {condition: tw("report", "vm", "--fail-on", condition, status=None).returncode
            for condition in ("blocked", "new-host", "findings", "gaps")}


def test_an_older_bundle_is_passive_and_a_capture_file_has_no_mode(tw, sealed, report, capture):
    sealed(arp(ROUTER))
    [bundle] = tw.bundles()
    manifest = {key: value for key, value in bundle.manifest.items() if "capture" not in key}
    manifest["interfaces"][0].pop("frames_held", None)
    forge.reseal(tw, bundle, manifest)
    result = report()
    assert (result["capture"], result["capture_reason"], result["verdict"]) == (
        "passive", None, "no red flags")
    assert result["frames_held"] == {"from_guest": 0, "to_guest": 0}
    text = tw("report", "vm").stdout
    assert "\ncapture       passive\n" in text and "\nheld" not in text
    assert report(capture([arp(ROUTER)]))["capture"] is None


def test_held_frames_of_the_guest_leave_a_doubt_but_no_gap(tw, sealed, report):
    sealed(arp(ROUTER))(from_guest=7, to_guest=2)
    result = report()
    assert (result["completeness"], result["verdict"], result["codes"]) == (
        "complete", "needs a look", {"held"})
    assert (result["capture"], result["capture_reason"]) == ("inline", WHY)
    assert result["frames_held"] == {"from_guest": 7, "to_guest": 2}
    assert not result["counters"]["disagreements"]
    assert not result["counters"]["blocked_but_not_captured"]
    for form in ([], ["--html"]):
        text = tw("report", "vm", *form).stdout
        assert f"inline ({WHY})" in text and "7 frames from the guest, 2 to it" in text
    assert statuses(tw) == {"blocked": 4, "new-host": 4, "findings": 4, "gaps": 0}
    assert "# Note: the guest sent 7 frames" in tw("policy", "suggest", "vm", status=4).stdout


def test_held_frames_towards_the_guest_are_only_stated(tw, sealed, report):
    sealed(arp(ROUTER))(to_guest=2)
    assert report()["verdict"] == "no red flags"
    assert "0 frames from the guest, 2 to it" in tw("report", "vm").stdout
    assert set(statuses(tw).values()) == {0}
    tw("policy", "suggest", "vm")


def test_a_blocked_attempt_outweighs_held_frames(tw, sealed, report):
    sealed(ip(FORGE, tcp(22)))(from_guest=1)
    result = report()
    assert (result["verdict"], result["codes"]) == ("suspicious", {"blocked", "held"})
    assert statuses(tw)["blocked"] == 3


def test_a_guest_whose_every_frame_was_held_is_not_called_silent(sealed, report):
    sealed()(from_guest=3)
    result = report()
    assert (result["verdict"], result["codes"]) == ("not analysed", {"held"})
    assert "sent 3 frames" in result["reasons"][0]["text"]


def test_the_other_verbs_state_held_frames(tw, sealed, folder):
    sealed(arp(ROUTER))(from_guest=7, to_guest=2)
    assert "7 frames from the guest, 2 to it" in tw("verify", "vm", "--require-complete").stdout
    tw("export", "vm")
    [export] = tw.state.glob("exports/vm/2*")
    for facts in (tw.json("verify", "vm"), tw.json("list")["bundles"][0],
                  tw.json("list", "--exports")["bundles"][0],
                  json.loads((export / "manifest.json").read_text()),
                  json.loads((export / "report.json").read_text())):
        assert (facts["capture"], facts["frames_held"]) == (
            "inline", {"from_guest": 7, "to_guest": 2})


def test_a_cut_names_its_causes(tw, sealed, report):
    rewrite = sealed(arp(ROUTER))
    rewrite(network_cuts=18, cut_causes=dict.fromkeys(CAUSES, 2))
    [reason] = report()["reasons"]
    assert reason["code"] == "network_cut"
    assert reason["text"].split(": ")[1] == ", ".join(f"{words} (2)" for words in CAUSES.values())
    rewrite(why="<b>\x1b[2J", network_cuts=1, cut_causes={"disk": 0, "<i>\n\u00e9": 1})
    result = report()
    assert result["reasons"][0]["text"].endswith(r"recorded: <i>\x0a\xc3\xa9 (1)")
    assert result["capture_reason"] == r"<b>\x1b[2J"
    text = tw("report", "vm").stdout
    assert "x1b[2J)" in text and text.isascii() and "\x1b" not in text
    page = tw("report", "vm", "--html").stdout
    assert "x1b[2J)" in page and "<i>\\" not in page and "<b>\\" not in page


@pytest.mark.parametrize("direction", ["from_guest", "to_guest"])
def test_a_self_check_is_neither_confirmed_nor_accused_across_held_frames(tw, sealed, direction):
    nonce = "nonce=0123456789abcdef"
    confirm = "selfcheck", "confirm", "vm", "--plan", (
        f"open=tcp:{FORGE}:443,closed=tcp:{FORGE}:22,{nonce}")
    rewrite = sealed(arp(ROUTER))
    [bundle] = tw.bundles()
    claim = bundle.path / "serial/0.log"
    claim.parent.mkdir(exist_ok=True)
    claim.write_text(f"tapwitness-selfcheck: result=pass {nonce}\n")
    with open(bundle.path / "SHA256SUMS", "r+") as sums:
        lines = [*sums, f"{forge.digest(claim)}  serial/0.log\n"]
        sums.seek(0)
        sums.writelines(sorted(lines, key=lambda line: line[66:]))
    rewrite()
    assert "do not believe it" in tw(*confirm, status=3).stdout
    rewrite(**{direction: 1})
    assert "frames were held" in tw(*confirm, status=4).stdout
