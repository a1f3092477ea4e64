"""Flags and configuration: what is accepted, and how the rest is refused."""
import re

import pytest

from network import GUEST_MAC, ip
from product import NIC

CLEAN = f"""[record]
ring_size = 2MiB
label = site=lab

[guest v*]
label = section=glob

[guest vm]
interface = tap0,mac={GUEST_MAC}
ip = 198.51.100.2
serial = console.log
timeout = 100ms
"""
SAVED = {
    "clean": CLEAN.encode(),
    "notepad": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "indented": re.sub("(?m)^", "\t ", CLEAN).encode(),
    "commented": CLEAN.replace("\n", "  # why; because\n").encode(),
    "capitals": re.sub(r"(?m)^\[?\w+", lambda word: word[0].upper(), CLEAN).encode(),
}


def one_line(result, *words):
    assert result.stdout == "" and result.stderr.count("\n") == 1, result.stderr
    assert all(word in result.stderr for word in words), result.stderr


@pytest.mark.parametrize("form", SAVED)
def test_configuration_as_people_save_it(tw, tap, folder, form):
    tw.config.write_bytes(SAVED[form])
    (folder / "console.log").touch()
    manifest = tw.bundle(tw("record", "--name", "vm", cwd="/").stdout).check().manifest
    assert (manifest["labels"], manifest["end_reason"]) == ({"site": "lab"}, "deadline")
    assert manifest["limits"]["ring_size"] == 2 << 20
    assert manifest["serial"][0]["path"] == str(folder / "console.log")
    assert manifest["interfaces"][0]["ips"] == ["198.51.100.2"]


def test_flags_override_the_configuration_and_globs_match(tw, make_tap):
    tw.config.write_text(CLEAN + "[guest vm-*]\ninterface = tap9\nlabel = section=longer\n")
    make_tap("tap1")
    out = tw("record", "--name", "vm-2", "--interface", "tap1", "--timeout", "1ms").stdout
    manifest = tw.bundle(out).manifest
    assert [nic["name"] for nic in manifest["interfaces"]] == ["tap1"]
    assert manifest["labels"] == {"site": "lab", "section": "longer"}


def test_configuration_errors_name_the_line(tw):
    for text, line, word in [
        ("[guest vm]\ntimeuot = 5s\n", 2, "timeuot"),
        ("\r\n[guests vm]\r\n", 2, "[guests]"),
        ("[guest other]\n\ninterface = tap0,mac=52:54:00\n", 3, "MAC"),
        ("[record]\nwait = 5s\nwait = 6s\n", 3, "line 2"),
        ("[record]\nring_size = 1KiB\n", 2, "1.0 MiB"),
        ("[record]\ninterface = tap0\n", 2, "[guest NAME]"),
        ("[record]\nrollover = 500M\n", 2, "500MiB"),
        ("[guest a]\n[guest a]\n", 2, "line 1"),
        ("[guest a]\ntimeout =\n", 2, "no value"),
    ]:
        tw.config.write_text(text)
        result = tw("start", "--name", "vm", "--interface", NIC, status=2)
        one_line(result, word)
        assert result.stderr.startswith(f"{tw.config}:{line}: ")
    one_line(tw("start", "vm", "--config", "/no/such.conf", status=2), "/no/such.conf")


@pytest.mark.parametrize("section, key, good, too_little, off", [
    ("record", "segment_time", "1m", "1ms", None), ("record", "timeout", "1m", None, "none"),
    ("s3", "parallel", "2", "0", None), ("retention", "raw", "7d", "0s", "forever"),
    ("egress", "upload_quota", "1MiB", "0", None), ("gateway", "log_cap", "1MiB", "1", None),
    ("gateway", "upload_cap", "1MiB", "0", "off")])
def test_every_table_of_settings_has_the_same_rules(tw, folder, section, key, good, too_little,
                                                    off):
    def load(*values, status=2):
        is_policy = section in ("egress", "gateway")
        file = folder / "policy" if is_policy else tw.config
        store = "endpoint = https://s3.example\nbucket = evidence\n" if section == "s3" else ""
        file.write_text(f"[{section}]\n" + "".join(f"{key} = {v}\n" for v in values) + store)
        verb = ["policy", "check", file] if is_policy else ["cleanup", "--dry-run"]
        return tw(*verb, status=status)

    load(good, status=0)
    one_line(load(good, good), f":3: {key} is already set on line 2")
    one_line(load(""), f":2: {key} has no value")
    if too_little:
        one_line(load(too_little), f":2: {key}: ")
    for word in ("off", "OFF", "none", "forever"):
        load(word, status=0 if off and word.lower() in ("off", off) else 2)


def test_a_broken_configuration_does_not_keep_a_run_from_stopping(tw, tap):
    tw.start()
    tw.config.write_text("[nonsense]\n")
    tw.stop()


def test_names_cannot_escape_the_state_folder(tw):
    for name in ("..", "../x", "a/b", "/etc", ".hidden", "", "a\nb", "x" * 65):
        one_line(tw("record", "--name", name, "--interface", NIC, status=2), "guest name")
        for verb in ("stop", "status", "console", "list"):
            one_line(tw(verb, name, status=2), "guest name")
    assert not tw.state.exists()


def test_bad_flags_get_one_line_and_leave_nothing(tw, folder):
    ip("tuntap add tun0 mode tun")
    for flags, word in [
        (["--interface", "tap1,mac=zz"], "52:54:00:12:34:56"),
        (["--interface", "tap1,vlan=3"], "vlan"),
        (["--interface", "tap1,ip=300.1.1.1"], "IP address"),
        (["--interface", "a-name-that-is-too-long"], "15"),
        (["--interface", "tap0"], "twice"),
        (["--interface", "tun0"], "Ethernet"),
        (["--filter", "tcp prot 80"], "pcap-filter"),
        (["--serial", folder], "socket, pty"),
        (["--serial", "/dev/zero"], "terminal"),
        (["--timeout", "soon"], "240s"),
        (["--rollover", "5GiB"], "max_packets"),
        (["--label", "novalue"], "KEY=VALUE"),
        (["--frobnicate"], "--frobnicate"),
        (["--wait"], "needs a value"),
        (["reboot"], "put --"),
    ]:
        one_line(tw("record", "--name", "vm", "--interface", NIC, *flags, status=2), word)
    one_line(tw("record", "--name", "vm", status=2), "--interface")
    one_line(tw("frobnicate", status=2), "frobnicate")
    assert not list(tw.state.glob("evidence/*")) and not list(tw.state.glob("run/*"))


@pytest.mark.parametrize("capability", ["net_raw", "setuid"])
def test_a_missing_capability_is_named(tw, capability):
    result = tw("start", "--name", "vm", "--interface", NIC, status=1,
                prefix=["setpriv", "--bounding-set", f"-{capability}"])
    one_line(result, f"CAP_{capability.upper()}", "root")


def test_every_verb_has_help(tw):
    verbs = re.findall(r"(?m)^  (\w+(?: [a-z]+)?)  ", tw("--help").stdout)
    assert set(verbs) >= {"record", "start", "stop", "status", "console", "label", "attach",
                          "list", "verify"}
    for verb in verbs:
        assert tw(*verb.split(), "--help").stdout.startswith(f"Usage: tapwitness {verb} ")


def test_global_flags_stand_before_or_after_the_verb_and_paths_may_be_long(tw, tap):
    tw.state = tw.folder / ("long" * 40) / "state"
    tw.start()
    tw.stop()
    assert tw.json("list", "--state", tw.folder / "empty") == {"bundles": []}
    assert len(tw.json("list", f"--state={tw.state}", "--config", "/dev/null")["bundles"]) == 1
