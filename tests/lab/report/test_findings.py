"""Each kind of finding, just past its threshold and just short of it."""
import base64
import hashlib
import json
import random
import re
import struct

import pytest

import forge
from battery import FORGE, RESOLVER, WEB
from messages import handshake, records
from network import sh
from packets import ACK, ROUTER, SYN, arp, icmp, ip, tcp, to_guest, udp
from story import request, response
from world import OTHER_WEB

MIB = 1 << 20
INTERNET = f"[egress]\nmode = internet\nrouter = {ROUTER}\nresolver = {RESOLVER}\n"
INNER = ip(WEB, udp(9))


def noise(size, seed=1):
    return b"\1\2\3\4" + random.Random(seed).randbytes(size - 4)


def upload(story, size, answer=b""):
    story.look_up("drop.example").talk(WEB, 443, bytes(size), answer)


def beacon(story, gaps, path="/gate?n={}", agent="curl/8"):
    story.look_up("c2.example")
    for number, gap in enumerate([0, *gaps]):
        story.wait(gap)
        story.talk(WEB, 80, request("c2.example", path.format(number),
                                    headers=f"User-Agent: {agent}\r\n"), response())


def tls_beacon(story, gaps):
    story.look_up("c2.example")
    for gap in [0, *gaps]:
        story.wait(gap)
        story.talk(WEB, 443, records(handshake(b"c2.example")), b"hello")


def sweep(story, count, network="10.9.0.", ports=(22, 445)):
    story.add(*(ip(f"{network}{host}", tcp(port))
                for host in range(1, count + 1) for port in ports))


def labels(story, count, size):
    for number in range(count):
        label = base64.b32encode(hashlib.sha256(bytes([number])).digest()).decode().lower()
        story.look_up(f"{label[:size]}.t.evil.example")


def missing(story, *names):
    for name in names:
        story.look_up(name, None)


def hello(story, name, resolved="web.example"):
    story.look_up(resolved).talk(WEB, 443, records(handshake(name.encode())), b"hello")


def called(story, port, size):
    story.add(to_guest(WEB, tcp(port, 50000)), ip(WEB, tcp(50000, port, SYN | ACK)),
              *(ip(WEB, tcp(50000, port, ACK, 2 + at, bytes(1024))) for at in range(0, size, 1024)))


def through_proxy(story, target):
    story.talk(FORGE, 3128, f"CONNECT {target} HTTP/1.1\r\n\r\n".encode(),
               b"HTTP/1.1 200 OK\r\n\r\n", b"\0hello", b"\0hi")


# What the guest does, the one finding that it makes, and words of its sentence.
FOUND = {
    "upload": (lambda s: upload(s, MIB), "upload", "uploaded 1.0 MiB to drop.example"),
    "upload behind a download": (lambda s: upload(s, 16 * MIB, bytes(17 * MIB)), "upload", "16.0"),
    "program": (lambda s: s.fetch("a.example", "/cat.png", b"\x7fELF" + bytes(9),
                                  "Content-Type: image/png\r\n"), "download", "a Linux program"),
    "program whose length is given twice": (
        lambda s: s.fetch("a.example", "/x", b"\x7fELF" + bytes(9), "Content-Length: 13\r\n"),
        "download", "a Linux program of 13 B"),
    "Windows program": (lambda s: s.fetch("a.example", "/x", b"MZ\x90\0"), "download", "Windows"),
    "script": (lambda s: s.fetch("a.example", "/x", b"#!/bin/sh\nid\n"), "download", "a script"),
    "script by its name": (lambda s: s.fetch("a.example", "/a.PS1?x", "iex".encode("utf-16")),
                           "download", "a script"),
    "opaque": (lambda s: s.fetch("a.example", "/x", noise(256)), "download", "an opaque binary"),
    "beacon": (lambda s: beacon(s, [30, 36, 25, 31]), "beacon",
               "called c2.example (203.0.113.80) 5"),
    "beacon that misses a turn": (lambda s: beacon(s, [5, 5, 10, 5, 5]), "beacon", "every 5.0 s"),
    "quick beacon": (lambda s: beacon(s, [1] * 4), "beacon", "5 times, about every 1.0 s"),
    "quick beacon in TLS": (lambda s: tls_beacon(s, [1] * 9), "beacon", "10 times"),
    "beacon that says it is git": (lambda s: beacon(s, [3] * 4, agent="git/2.39"), "beacon", "5"),
    "beacon in TLS": (lambda s: tls_beacon(s, [60] * 4), "beacon", "every 60 s, on port 443"),
    "shell": (lambda s: s.look_up("c2.example").talk(WEB, 4444, b"$ ", b"id\n"), "unusual_port",
              "talked to c2.example (203.0.113.80) on port 4444"),
    "mail": (lambda s: s.look_up("mx.example").talk(WEB, 587, b"", b"220 hi\r\n"), "mail", "587"),
    "bare": (lambda s: s.talk(WEB, 443, b"x", b"y"), "bare_address", "no name led to"),
    "shell that listens": (lambda s: called(s, 4444, 1), "unusual_port",
                           "was called by 203.0.113.80 on its own port 4444"),
    "upload to a caller": (lambda s: called(s, 22, MIB), "upload", "1.0 MiB to 203.0.113.80"),
    "shell through a proxy": (lambda s: through_proxy(s, "c2.example:4444"), "unusual_port",
                              "asked the proxy 192.168.1.10 for c2.example on port 4444"),
    "mail through a proxy": (lambda s: through_proxy(s, "mx.example:25"), "mail", "mx.example"),
    "bare through a proxy": (lambda s: through_proxy(s, f"{WEB}:443"), "bare_address", WEB),
    "tunnel to the guest": (lambda s: s.look_up("a.example").add(
        to_guest(WEB, (47, b"\0\0\x08\0" + INNER[14:]))), "tunnel", "was sent a tunnel (GRE)"),
    "Geneve with IP": (lambda s: s.look_up("a.example").add(
        ip(WEB, udp(443, payload=b"\0\0\x08\0\0\0\1\0" + INNER[14:]))), "tunnel", "Geneve"),
    "sweep": (lambda s: sweep(s, 10), "scan", "tried 10 private addresses on ports 22 and 445"),
    "public sweep": (lambda s: sweep(s, 10, "198.51.100.", [23]), "scan", "10 public addresses"),
    "ping sweep": (lambda s: s.add(*(ip(f"10.9.0.{n}", icmp()) for n in range(1, 11))), "scan",
                   "by ping"),
    "ARP sweep": (lambda s: s.add(*(arp(f"192.168.101.{n}") for n in range(2, 12))), "scan",
                  "on its own link"),
    "port scan": (lambda s: sweep(s, 1, ports=range(20, 30)), "scan", "10 ports of 10.9.0.1"),
    "resolver": (lambda s: s.look_up("a.example").look_up("b.example", WEB, "198.51.100.8"),
                 "other_resolver", "asked another resolver, 198.51.100.8"),
    "DNS over HTTPS": (lambda s: hello(s, "dns.google", "dns.google"), "other_resolver", "HTTPS"),
    "one label": (lambda s: labels(s, 1, 40), "dns_tunnel", "the DNS name"),
    "many labels": (lambda s: labels(s, 30, 16), "dns_tunnel", "30 DNS names below evil.example"),
    "made-up names": (lambda s: missing(s, "xkqjzvbw.example", "q9zzk2mf.example", "vvhq0plx.net"),
                      "unresolved_names", "3 names that do not exist"),
    "names of words": (lambda s: missing(s, *(f"table{c}.example" for c in "abcdefghij")),
                       "unresolved_names", "10 names"),
    "SNI": (lambda s: hello(s, "evil.example"), "name_mismatch", "named evil.example in SNI"),
    **{name: (lambda s, carrier=carrier: s.look_up("a.example").add(ip(WEB, carrier)),
              "tunnel", name)
       for name, carrier in {
           "GRE": (47, b"\0\0\x08\0" + INNER[14:]), "IP in IP": (4, INNER[14:]),
           "VXLAN": udp(443, payload=b"\x08" + bytes(7) + INNER),
           "Geneve": udp(6081, payload=b"\0\0\x65\x58" + bytes(4) + INNER)}.items()},
}

INNOCENT = {
    "a small upload": lambda s: upload(s, MIB - 1),
    "a fetch with large requests": lambda s: upload(s, 2 * MIB, bytes(3 * MIB)),
    "SSH in": lambda s: called(s, 22, MIB - 1024),
    "a scan of the guest": lambda s: [called(s.look_up("a.example"), port, 0)
                                      for port in range(4000, 4020)],
    "a page through a proxy": lambda s: through_proxy(s, "www.example:443"),
    "a package": lambda s: s.fetch("a.example", "/a.deb", b"!<arch>\n" + noise(999)),
    "a page's script": lambda s: s.fetch("a.example", "/a.js", b"let a;"),
    "a few bytes": lambda s: s.fetch("a.example", "/x", noise(255)),
    "four calls": lambda s: beacon(s, [30] * 3),
    "calls at no pace": lambda s: beacon(s, [1, 9, 3, 40, 17, 100]),
    "calls back to back": lambda s: beacon(s, [0.05] * 20),
    "a short loop of git": lambda s: beacon(s, [1.2] * 8, agent="git/2.39.5"),
    "a short loop of apt": lambda s: beacon(s, [2] * 4, agent="Debian APT-HTTP/1.3 (2.6.1)"),
    "a short loop in TLS": lambda s: tls_beacon(s, [1.2] * 8),
    "a crawl": lambda s: beacon(s, [0.5] * 9, "/page{}"),
    "a clock": lambda s: [s.add(ip(WEB, udp(123, payload=bytes(48)))).wait(32) for _ in range(9)],
    "nine neighbours": lambda s: sweep(s, 9, ports=[22]),
    "a server on the LAN": lambda s: s.talk(FORGE, 443, b"x", b"y"),
    "a content network": lambda s: s.fetch("d1a2b3c4d5e6f7a8b9c0d1e2f3.cdn.example"),
    "two slips": lambda s: missing(s, "xkqjzvbw.example", "q9zzk2mf.example", "wpad", "a.lan"),
    "two names at one address": lambda s: hello(s.look_up("one.example"), "one.example"),
}


@pytest.mark.parametrize("name", FOUND)
def test_a_finding(report, story, name):
    act, kind, words = FOUND[name]
    act(story)
    result = report(*story.save(), "--fail-on", "findings", status=3)
    assert result["kinds"] == [kind] and words in result["findings"][0]["text"]
    assert result["verdict"] == "needs a look" and result["codes"] == {"findings"}
    assert result["findings"][0]["frames"] and not result["findings"][0]["blocked"]


@pytest.mark.parametrize("name", INNOCENT)
def test_no_finding(report, story, name):
    INNOCENT[name](story)
    result = report(*story.save(), "--fail-on", "findings")
    assert not result["findings"] and result["verdict"] == "no red flags"


def test_findings_point_to_their_frames(report, story):
    beacon(story, [30] * 4)
    sweep(story, 10, ports=[445])
    calls, scan = report(*story.save())["findings"]

    def frames(where):
        found = sh("tshark", "-r", story.path, "-Y", where, "-T", "fields", "-e", "frame.number")
        return [int(number) for number in found.split()]
    assert calls["frames"] == frames("http.request") and scan["frames"] == frames("tcp.port == 445")


def test_the_first_screen_has_the_hosts_and_one_row_for_a_scan(tw, report, story):
    sweep(story, 200)
    for number in range(20):
        story.fetch(f"host{number}.example", address=f"198.51.100.{number + 1}")
    # Data that is dressed up as one more probe.
    story.add(*[ip("10.9.0.201", udp(22, payload=bytes(200)))] * 6)
    args = story.save()
    text, page = tw("report", *args).stdout, tw("report", *args, "--html").stdout
    hosts = text.split("Hosts that data went to")[1].split("\n\n")[0]
    assert all(f"host{number}.example" in hosts for number in range(20)) and "10.9.0.201" in hosts
    assert text.index("tried 200 private") < text.index("Hosts that") < text.index("\nScans")
    tables = page.split('id="timeline"')[0]
    assert page.index("tried 200") < page.index('id="hosts"') < page.index('id="destinations"')
    assert "10.9.0.77" not in text + tables and "10.9.0.77" in tw("report", *args, "--all").stdout
    result = report(*args)
    assert [(row["addresses"], row["destinations"]) for row in result["scans"]] == [(200, 400)]
    assert sum(row["scan"] == 1 for row in result["destinations"]) == 400


def test_a_baseline_explains_only_what_it_had(report, new_story, folder):
    clean, same, worse = map(new_story, ("clean", "same", "worse"))
    for one in (clean, same, worse):
        one.fetch("drop.example", "/install.sh", b"#!/bin/sh\n")
        sweep(one, 10)
    upload(worse, 2 * MIB)
    baseline = "--baseline", clean.save()[0], "--fail-on", "findings"
    result = report(*same.save(), *baseline)
    assert result["verdict"] == "no red flags" and result["set_aside"]["findings"] == 1
    assert report(*worse.save(), *baseline, status=3)["kinds"] == ["upload"]
    (folder / "ignore").write_text("drop.example\n")
    assert report(*worse.save(), "--ignore", folder / "ignore")["kinds"] == ["scan"]


@pytest.mark.parametrize("body, size, kinds", [
    (b"#!/bin/sh\n", 2 * MIB, []), (b"#!/bin/sh\n", 2 * MIB + 2000, ["upload"]),
    (b"#!/bin/sh\nid\n", MIB, ["download"]), (b"\x7fELF" + bytes(9), MIB, ["download"])],
    ids=["the same", "more", "another script", "a program"])
def test_a_baseline_explains_no_other_program_and_no_far_larger_upload(report, new_story, body,
                                                                       size, kinds):
    clean, later = new_story("clean"), new_story("later")
    for one, fetched, sent in ((clean, b"#!/bin/sh\n", MIB), (later, body, size)):
        upload(one.fetch("drop.example", "/get", fetched), sent)
        one.fetch("drop.example", "/status", noise(300, seed=id(one)))
    assert report(*later.save(), "--baseline", clean.save()[0])["kinds"] == kinds


def test_two_programs_at_one_path_are_two_findings(report, story):
    for body in (b"\x7fELF" + bytes(9), b"MZ\x90\0", b"MZ\x90\0"):
        story.fetch("a.example", "/same", body)
    assert report(*story.save())["kinds"] == ["download"] * 2


def test_one_of_a_kind_is_said_in_the_singular(tw, capture):
    text = tw("report", capture([ip(FORGE, (132, b"hello"))])).stdout
    assert "1 frame in 1 flow;" in text and "1 frame that could not" in text
    assert not re.search(r"\b1 \w+s\b", text)


def test_each_condition_names_what_it_found(tw, wire, contain):
    contain(INTERNET)
    wire.passes(ip(FORGE, tcp(22)))
    wire.passes(ip(WEB, udp(4444)))
    tw.stop()
    said = tw("report", "vm", "--fail-on", "blocked,new-host,findings", status=3).stderr
    blocked, new_host, findings = said.splitlines()
    assert blocked.endswith(f"--fail-on blocked: found: tcp to {FORGE} on port 22")
    assert f"udp to {WEB} on port 4444" in new_host and "unusual_port: talked to" in findings
    bundle = forge.bundle(tw, name="forged", completeness="gaps", gaps=[{}])
    assert "has 1 gap" in tw("report", bundle.id, "--fail-on", "gaps", status=3).stderr
    assert "cannot tell" in tw("report", bundle.id, "--fail-on", "findings", status=4).stderr


def test_another_name_on_a_pinhole(tw, internet, contain, report, folder):
    internet.serve(80)
    guest = internet.guest()
    (folder / "hosts").write_text(f"{WEB} forge.example\n")
    (folder / "policy").write_text(f"[egress]\nrouter = {ROUTER}\nallow = tcp forge.example:80\n")
    tw("start", "--name", "vm", "--interface", "tap0", "--policy", folder / "policy", prefix=[
        "unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"',
        folder / "hosts"])
    guest.boot()
    guest.curl(f"http://{WEB}/", "-H", "Host: forge.example")
    guest.curl(f"http://{WEB}/", "-H", "Host: other.example")
    guest.curl(f"http://{WEB}/", "-H", "Host: 198.51.100.7")
    guest.curl(f"http://{WEB}/")
    tw.stop()
    result = report()
    assert [finding["text"] for finding in result["findings"]] == [
        f"named {name} in Host on the pinhole for forge.example"
        for name in ("other.example", "198.51.100.7")]
    assert result["verdict"] == "needs a look"


def test_a_summary(tw, wire, contain, report, story):
    sample = hashlib.sha256(b"sample").hexdigest()
    contain(INTERNET, "--label", f"sample={sample}")
    story.fetch("a.example", "/x", b"#!/bin/sh\n").fetch("b.example", address=OTHER_WEB)
    for _, frame in story.add(ip(FORGE, tcp(22))).frames:
        wire.passes(frame, frame[6:12] == INNER[6:12])
    bundle = tw.stop()
    summary = json.loads(tw("report", "vm", "--summary", "--fail-on", "findings", status=3).stdout)
    assert (summary["run"], summary["labels"]) == (bundle.manifest["run"], {"sample": sample})
    assert (summary["completeness"], summary["verdict"]) == ("complete", "suspicious")
    assert [finding["kind"] for finding in summary["findings"]] == ["download"]
    assert summary["blocked"] == [{"name": None, "address": FORGE, "port": 22}]
    host, = [host for host in summary["hosts"] if host["name"] == "b.example"]
    assert [host["address"], host["bytes_from_guest"], host["bytes_to_guest"]] == [OTHER_WEB, *(
        sum(int(size) for size, in bundle.fields("frame.len", where=f"ip.{end} == {OTHER_WEB}"))
        for end in ("dst", "src"))]
    assert sample in tw("report", "vm").stdout and sample in tw("report", "vm", "--html").stdout


def test_a_summary_keeps_its_size_under_a_flood(tw, story):
    for number in range(1500):
        address = "198.51." + ".".join(map(str, struct.pack("!H", 25600 + number % 250)))
        story.fetch(f"{'<' * 60}.{'&' * 60}.h{number}.example", "/" + "<" * 200, b"MZ\0", "",
                    address)
    sweep(story, 10)
    text = tw("report", *story.save(), "--summary").stdout
    summary = json.loads(text)
    assert 12 * 1024 < len(text) <= 16 * 1024
    assert len(summary["hosts"]) + summary["omitted"]["hosts"] == 1501
    assert {finding["kind"] for finding in summary["findings"]} == {"download", "scan"}
    assert len(summary["findings"]) + summary["omitted"]["findings"] == 1501
