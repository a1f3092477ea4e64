"""Counts agree with their nouns, and sentences have words where the JSON has codes."""
import json
import re

import pytest

import forge
import messages
import short_runs
from battery import RESOLVER
from packets import ip, udp

ONE_OF_MANY = r"(?<![\w.:/-])1 (?:[A-Z]+ )?[a-z_]*[a-rt-z]s\b"


def question(name):
    return ip(RESOLVER, udp(53, payload=messages.dns(name)))


def test_one_of_a_thing_has_no_plural(tw, tap, folder):
    (folder / "ignore").write_text("a.example\n")
    tw.start("--snaplen", "128", "--serial", folder / "absent")
    tw.wait_for_link()
    tap.write(question("a.example"))
    tw.wait_for_frames(1)
    status = tw("status").stdout
    assert "1 frame from the guest" in status and "never connected, 0 B" in status
    bundle = tw.stop("gaps")
    gap = {**bundle.manifest["gaps"][0], "unit": "frames", "count": 1, "exact": True}
    forge.reseal(tw, bundle, {**bundle.manifest, "gaps": [gap]})
    assert ", 1 frame: " in tw("verify", "vm").stdout

    export = tw("export", "vm", "--ignore", folder / "ignore")
    files = tw.bundle(export.stdout).contents()
    for text in (export.stderr, files["report.html"].decode(),
                 tw("report", "vm", "--ignore", folder / "ignore").stdout):
        assert "1 DNS question" in text
        assert not re.findall(ONE_OF_MANY, re.sub(r"(?s)<(style|script)>.*?</\1>", "", text))
    assert json.loads(files["report.json"])["set_aside"]["dns_questions"] == 1


@pytest.mark.once
def test_every_way_to_end_and_every_channel_is_said_in_words(tw, tap, checkout):
    table = (checkout / "agent/supervisor/run.c").read_text()
    codes = [*re.findall(r'\[END_\w+\] = "(\w+)"', table), "job_failed", "rollover", "interrupted"]
    assert "interface_gone" in codes
    bundle = short_runs.run(tw)
    guest = {"channels": [{"kind": "shared_folder", "device": "virtiofs0"}]}
    clauses = set()
    for code in codes:
        forge.reseal(tw, bundle, {**bundle.manifest, "end_reason": code, "guest": guest,
                                  "completeness": "failed"})
        text = tw("report", "vm").stdout
        [clause] = re.findall(r" s, until (.*); seal verified", text)
        assert " " in clause and "_" not in clause and f"the run failed ({clause})" in text
        assert "not seen      shared folder\n" in text
        clauses.add(clause)
    assert len(clauses) == len(codes)
    assert tw.json("report", "vm")["source"]["end_reason"] == code
    forge.reseal(tw, bundle, {**bundle.manifest, "end_reason": "of_a_later_version"})
    assert "until of_a_later_version;" in tw("report", "vm").stdout
