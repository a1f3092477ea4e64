"""The help of every verb, and the ways to name a guest."""
import re

import pytest

from network import sh
from product import NIC


def verbs_in(text):
    return re.findall(r"(?m)^  ([a-z][a-z -]*?) {2,}[A-Z]", text)


@pytest.fixture
def helps(tw):
    overview = tw("--help").stdout
    verbs = verbs_in(overview)
    assert len(verbs) == len(re.findall(r"(?m)^  ", overview)) and "hook libvirt-network" in verbs
    return {verb: tw(*verb.split(), "--help").stdout for verb in verbs}


@pytest.mark.once
def test_help_takes_a_verb_or_a_group(tw, helps):
    for verb, text in helps.items():
        assert text.startswith(f"Usage: tapwitness {verb} ")
        assert tw("help", *verb.split()).stdout == text
    for group in {verb.split()[0] for verb in helps if " " in verb}:
        text = tw("help", group).stdout
        assert verbs_in(text) == [verb for verb in helps if verb.startswith(group + " ")]
        assert tw(group, "--help").stdout == text
    assert tw("help").stdout == tw("help", "help").stdout == tw("--help").stdout
    assert tw("help", "job", "--config", "x", "run").stdout == helps["job run"]


def test_help_refuses_what_is_no_verb(tw):
    for words, message in [(["reprot"], "unknown verb 'reprot'"), ([""], "unknown verb ''"),
                           (["job", "walk"], "unknown verb 'job walk'"),
                           (["report", "vm1"], "unexpected argument 'vm1'")]:
        result = tw("help", *words, status=2)
        assert message in result.stderr and not result.stdout


@pytest.mark.once
def test_help_fits_80_columns(tw, helps, build):
    groups = [tw(verb.split()[0], "--help").stdout for verb in helps if " " in verb]
    in_guest = sh(build / "tapwitness-selfcheck", "--help")
    lines = "".join([tw("--help").stdout, in_guest, *groups, *helps.values()]).splitlines()
    assert [line for line in lines if len(line) > 80 or line.endswith(" ")] == []


@pytest.mark.once
def test_help_explains_every_operand(helps):
    for verb, text in helps.items():
        usage = text.splitlines()[0].split("[FLAGS]")[1]
        operands = re.findall(r"\w[\w|=]*(?:\.html|\[:PORT\])?", usage)
        assert re.findall(r"(?m)^  (\w\S*) +\S", text) == operands, verb


def test_a_guest_is_named_by_an_operand_or_by_the_flag(tw, tap):
    tw("start", "vm", "--interface", NIC, "--ring-size", "1MiB")
    tw.supervisor()
    assert tw("status", "--name", "vm").stdout.startswith("vm  ")
    assert tw("status", "vm", "--name", "vm").stdout.startswith("vm  ")
    tw("status", "--name", "other", status=3)
    assert tw.bundle(tw("stop", "--name", "vm").stdout).check().manifest["name"] == "vm"


@pytest.mark.once
def test_every_verb_that_takes_a_guest_refuses_two(tw, helps):
    verbs = [verb for verb, text in helps.items()
             if re.search(r"\[FLAGS\] \[?NAME\]?( \[--|\n)", text) or "\n  --name " in text]
    assert {"start", "record", "stop", "doctor", "firewall remove"} <= set(verbs)
    for verb in verbs:
        for words in (["a", "--name", "b"], ["--name", "b", "a"], ["--name=a", "--name=b"]):
            assert "cannot both be" in tw(*verb.split(), *words, status=2).stderr, verb
    for verb in ("start", "record", "stop", "firewall remove"):
        assert f"write 'tapwitness {verb} NAME" in tw(*verb.split(), status=2).stderr
    assert not tw.state.exists()


def test_record_runs_only_what_follows_the_dashes(tw, tap, folder):
    flags = ["--interface", NIC, "--ring-size", "1MiB"]
    touch = ["touch", folder / "ran"]
    for words in (["vm", *flags, *touch], [*flags, "vm", *touch], [*flags, *touch],
                  ["vm", *flags, *touch, "--", "true"],
                  ["--name", "vm", *flags, "--serial", "--", *touch]):
        assert "put -- before a COMMAND" in tw("record", *words, status=2).stderr
    assert "an argument is missing" in tw("record", *flags, "--", *touch, status=2).stderr
    assert not (folder / "ran").exists()
    for words in (["vm", *flags], [*flags, "vm"]):
        assert tw.bundle(tw("record", *words, "--", *touch).stdout).manifest["name"] == "vm"
        (folder / "ran").unlink()
