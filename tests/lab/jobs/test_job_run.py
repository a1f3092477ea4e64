"""job run: what is bound, what the guest gets, and every way of not reporting."""
import json
import os
import subprocess

import jsonschema
import pytest

from network import sh
from sandbox import boot_sector, sha256
from verdicts import reasons

SAMPLE = """#!/bin/sh
[ -e /was-here ] && echo dirty >"$RESULTS/dirty"
touch /was-here; sync
mkdir "$RESULTS/a"; echo "$1" >"$RESULTS/a/argument"; ln -s /etc/passwd "$RESULTS/link"
echo x >/dev/vdb && sync && echo written >"$RESULTS/written"
wget -q -O /dev/null http://198.51.100.77/api/config
echo out; echo err >&2; exit 7
"""


@pytest.mark.once
def test_a_linux_guest_runs_its_sample_and_forgets_it(tw, real, guest_image):
    real.use_linux(guest_image)
    real.configure(command='sh "$SAMPLE" \'a  b\'', command_timeout="8s")
    summary, bundle = real.run(SAMPLE, "--label", "case=7")
    job = bundle.check().manifest["job"]
    assert (job["outcome"], job["exit_status"], job["results_left_out"]) == ("reported", 7, 1)
    found = {row["path"]: (bundle.path / row["file"]).read_bytes() for row in job["results"]}
    assert found.pop("stderr").endswith(b"err\n")
    assert found == {"stdout": b"out\n", "a/argument": b"a  b\n"}
    assert b"Linux version" in bundle.serial() and b"ended with 7" in bundle.serial()
    assert [row["kind"] for row in summary["findings"]] == ["bare_address"]
    assert summary["labels"] == {"case": "7"} and summary == tw.json("report", "box", "--summary")
    assert job["kernel_sha256"] == sha256(guest_image / "vmlinuz")

    real.configure(command_timeout="1s")
    summary, bundle = real.run('ls / >"$RESULTS/root"; sleep 600')
    assert "was-here" not in (bundle.path / "results/root").read_text()
    assert bundle.manifest["job"]["command_timed_out"] and "command_timeout" in reasons(summary)
    assert sha256(real.image) == sha256(guest_image / "job.img")


def test_the_manifest_binds_image_sample_policy_and_results(tw, box, checkout):
    text = "report(('results/b', b'2'), ('results/B', b'3'), ('results/a', b''))"
    summary, bundle = box.run(text)
    job = bundle.check().manifest["job"]
    assert [job[f"{what}_sha256"] for what in ("image", "sample", "policy", "results")] == [
        sha256(box.image), sha256(text.encode()), sha256(box.folder / "policy"),
        sh("sh", "-c", "grep '  results/' SHA256SUMS | sha256sum", cwd=bundle.path)[:64]]
    assert summary["job"]["sample_sha256"] == job["sample_sha256"]
    assert [match["seen"] for match in tw.json("search", job["sample_sha256"], job["image_sha256"],
                                               sha256(b"2"))["matches"]] == [
        ["sample"], ["image"], ["result"]]
    jsonschema.validate(tw.json("report", "box"),
                        json.loads((checkout / "docs/report.schema.json").read_text()))
    assert box.states() == [("done", job["sample_sha256"])] and summary["verdict"] == "no red flags"


def test_qemu_has_no_privilege_and_cannot_write_the_image_or_the_sample(box):
    run = box.spawn("wait('in'); report()")
    qemu = box.reached("in")
    status = qemu.status()
    assert "0" not in status["Uid"].split() + status["Gid"].split() + status["Groups"].split()
    assert (int(status["CapPrm"], 16), status["NoNewPrivs"]) == (0, "1")
    assert os.readlink(f"/proc/{qemu.pid}/ns/net") != os.readlink("/proc/thread-self/ns/net")
    writable = {os.path.basename(os.readlink(fd)) for fd in os.scandir(f"/proc/{qemu.pid}/fd")
                if fd.stat(follow_symlinks=False).st_mode & 0o200}
    assert {name for name in writable if not name.startswith("socket:")} == {
        "overlay.qcow2", "results.img", "hypervisor.log", "tun"}
    assert sh("ip", "-6", "address", "show", "master", "br0") == ""
    box.open("in")
    assert run.wait(60) == 0


def test_the_guest_is_contained_from_its_first_frame(box):
    summary, bundle = box.run("send(bytes.fromhex('ffffffffffff 525400010203 88b5') + bytes(50))\n"
                              "report()")
    assert bundle.check().nic["frames_from_guest"] == 2 and summary["verdict"] == "suspicious"
    assert json.loads(sh("ip", "-json", "-s", "link", "show", "br0"))[0]["stats64"]["rx"][
        "packets"] <= 1


STARTED = "write(archive(('started', b'')))\n"


@pytest.mark.parametrize("text, timeout, outcome, stage, status, words", [
    ("", "100s", "silent", "booting", 3, "never began the command"),
    (STARTED, "100s", "silent", "command", 3, "wrote no results"),
    (STARTED + "wait('ever')", "2s", "deadline", "command", 3, "deadline"),
    ("report(); wait('ever')", "2s", "deadline", "reported", 3, "had written its results"),
    ("report(); sys.exit('out of memory')", "100s", "failed", "reported", 1, "out of memory"),
], ids=["silent", "began", "hung", "stayed", "crashed"])
def test_a_guest_that_did_not_end_well_is_never_clean(tw, box, text, timeout, outcome, stage,
                                                      status, words):
    box.configure(timeout=timeout)
    summary, bundle = box.run(f"say('<b>last\\x1b[2J words')\n{text}", status=status)
    job = bundle.manifest["job"]
    assert (job["outcome"], job["stage"]) == (outcome, stage)
    assert summary["verdict"] == "not analysed" and words in reasons(summary)
    for form in ((), ("--html",)):
        shown = tw("report", "box", *form).stdout
        assert "words" in shown and "$ qemu-img create" in shown
        assert "\x1b" not in shown and ("<b>last" in shown) == (not form)
    tw("verify", "box")
    tw("report", "box", "--fail-on", "findings", status=4)
    assert [state for state, _ in box.states()] == ["failed"]


@pytest.mark.parametrize("form", ["raw", "qcow2"])
def test_the_real_qemu_boots_from_the_image(real, folder, form):
    sh("qemu-img", "convert", "-O", form, real.image, folder / "converted")
    real.use_image((folder / "converted").read_bytes())
    _, bundle = real.run(status=3)
    assert bundle.check().serial() == b"!" and bundle.manifest["job"]["outcome"] == "silent"


def test_the_real_qemu_is_ended_at_the_deadline(real):
    real.use_image(boot_sector(powers_off=False))
    real.configure(timeout="1s")
    assert real.run(status=3)[1].check().manifest["job"]["outcome"] == "deadline"


def with_backing_file(box):
    sh("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", box.image, box.folder / "top")
    box.configure(image="top", image_sha256=sha256(box.folder / "top"))


@pytest.mark.parametrize("spoil, words", [
    (lambda box: box.image.write_bytes(b"other"), f"its SHA-256 is {sha256(b'other')}"),
    (lambda box: box.image.unlink(), "golden.img: No such file"),
    (with_backing_file, "no backing or data file"),
    (lambda box: box.configure(bridge="br9"), "no Linux bridge br9"),
    (lambda box: box.configure(kernel="missing"), "missing: No such file"),
    (lambda box: (box.folder / "policy").write_text("[egress]\nmode = open\n"), "policy:2: "),
], ids=["hash", "image", "backing", "bridge", "kernel", "policy"])
def test_a_failed_attempt_is_sealed_and_starts_no_guest(tw, box, spoil, words):
    spoil(box)
    summary, bundle = box.run("wait('never')", "--label", "case=7", status=1)
    job = bundle.check("failed").manifest["job"]
    assert (job["outcome"], job["stage"]) == ("failed", "preparing") and words in job["error"]
    assert summary["verdict"] == "not analysed" and words in reasons(summary)
    assert summary["labels"] == {"case": "7"} and not list(box.folder.glob("gates/*"))


def test_doctor_finds_what_a_profile_lacks(tw, box):
    def problems():
        return " ".join(row["text"] for row in tw.json("doctor", "box", status=None)["findings"]
                        if row["level"] == "problem")

    assert problems() == ""
    box.configure(bridge="br9", image="lost.img", policy="lost.policy", samples="nowhere")
    assert all(word in problems() for word in ("br9", "lost.img", "lost.policy", "nowhere"))


@pytest.mark.once
def test_an_image_that_was_checked_is_read_again_once_it_changes(tw, box):
    before = box.image.stat()
    while not list(tw.state.glob("jobs/images/*")):
        box.run()
    assert "qemu-img info" not in (box.run()[1].path / "hypervisor.log").read_text()
    box.image.write_bytes(boot_sector(powers_off=False))
    os.utime(box.image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "is not the one in image_sha256" in reasons(box.run(status=1)[0])


def test_an_image_that_changes_under_the_guest_fails_the_job(tw, box):
    run = box.spawn("wait('in'); report()")
    box.reached("in")
    box.image.write_bytes(b"other")
    box.open("in")
    assert "changed during the job" in reasons(json.load(run.stdout)) and run.wait() == 1


def test_a_job_waits_for_a_guest_and_each_guest_has_its_address(tw, box):
    box.configure(parallel=2)
    runs = {}
    for name in "ab":
        runs[name] = box.spawn(f"wait('{name}'); report()")
        box.reached(name)
    runs["c"] = box.spawn("report()")
    with pytest.raises(subprocess.TimeoutExpired):
        runs["c"].wait(0.5)
    box.open("b")
    assert json.load(runs["c"].stdout)["name"] == "box.2"
    box.open("a")
    assert [run.wait(60) for run in runs.values()] == [0, 0, 0]
    assert [tw.bundles(name)[0].nic["ips"] for name in ("box", "box.2")] == [["198.18.0.2"],
                                                                             ["198.18.0.3"]]


def test_a_jobs_run_is_not_for_others_to_change(tw, box):
    run = box.spawn("wait('in'); report()")
    box.reached("in")
    assert "job" in tw("rollover", "box", status=None).stderr and len(tw.bundles("box")) == 1
    box.open("in")
    assert run.wait(60) == 0
    box.assert_nothing_is_left()


@pytest.mark.parametrize("args, words", [
    (["other", "policy"], "other"),
    (["box", "samples"], "not a plain file"),
    (["box", "golden.img"], "over the sample_size of 1.0 KiB"),
    (["box", "policy", "--policy", "policy"], "--policy"),
    (["box", "policy", "--timeout", "1h"], "--timeout"),
])
def test_a_caller_chooses_only_the_sample(tw, box, args, words):
    box.configure(sample_size="1KiB")
    assert words in tw("job", "run", *args, status=2, cwd=box.folder).stderr
    assert not tw.bundles("box")


@pytest.mark.parametrize("keys, words", [
    ({"image_sha256": None}, "needs the image_sha256"),
    ({"image_sha256": "abc"}, "64 digits"),
    ({"policy": None}, "policy"),
    ({"bridge": None}, "the bridge"),
    ({"hypervisor": "proxmox"}, "needs guests and a snapshot"),
    ({"guests": "830"}, "are for hypervisor = proxmox"),
    ({"command_timeout": "100s"}, "time to boot"),
    ({"cmdline": "quiet"}, "go with a kernel"),
    ({"ip": "198.18.0.250", "parallel": 8}, "start lower"),
    ({"interface": "tap0"}, "interface"),
    ({"results_size": "2GiB"}, "results_size"),
])
def test_a_profile_with_a_mistake_names_it(tw, box, keys, words):
    box.configure(**keys)
    error = tw("job", "list", status=2).stderr
    assert words in error and "tapwitness.conf:" in error
