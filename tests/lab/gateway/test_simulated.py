"""mode = simulated: everything answers, and nothing leaves the host."""
import hashlib
import json
import smtplib
import socket
import ssl
import struct
import time

import pytest

import network
from battery import FORGE, WEB
from controlled import closed, read_all, simulated
from network import wait_until
from world import GATEWAY


def kept(bundle):
    files = {path.name: path.read_bytes() for path in bundle.path.glob("sent/*")}
    assert all(hashlib.sha256(data).hexdigest() == name for name, data in files.items())
    assert not (bundle.path / "sent.queue").exists()
    return set(files.values())


def say(guest, address, port, data):
    connection = guest.connect(data, port, address=address)
    connection.shutdown(socket.SHUT_WR)
    return read_all(connection)


def test_every_name_address_and_port_answers_and_nothing_leaves(lab, tw):
    network.sysctl("net/ipv4/ip_forward", 1)
    left = lab.watch_uplink()
    guest = lab.start_trusting(simulated())
    addresses = [guest.address_of(name) for name in ("one.example", "two.example", "ONE.example")]
    assert addresses[0] == addresses[2] != addresses[1]
    assert guest.run("dig", "+short", f"@{WEB}", "one.example").stdout.split() == addresses[:1]
    urls = ["http://one.example/a?id=1", "https://two.example/b.sh", "http://one.example:443/c",
            "https://two.example:80/d", "https://two.example:31337/e.exe", f"http://{FORGE}:81/f",
            f"https://{WEB}/g"]
    for url in urls:
        assert guest.trusting("-o", "/dev/null", "-w", "%{http_code}", url) == "200"
    assert guest.trusting("-x", f"{GATEWAY}:3128", "https://three.example/h.json") == "{}\n"
    assert say(guest, WEB, 4444, b"uid=0(root)\n") == b""
    guest.run("busybox", "ping", "-c1", "-W20", WEB)
    guest.connect(b"x", 9999, socket.SOCK_DGRAM, WEB)
    lab.gateway().kill()
    assert guest.address_of("two.example") == addresses[1]
    assert kept(tw.stop("gaps")) == {b"uid=0(root)\n"}
    assert not left() and "query" not in lab.upstream_log.read_text()

    report = lab.report()
    assert report["simulated"] and not report["counters"]["disagreements"]
    assert [(row["scheme"], row["name"], row["path"], row["status"]) for row in report["http"]
            if row["method"] == "GET"] == [
        ("http", "one.example", "/a?id=1", 200), ("https", "two.example", "/b.sh", 200),
        ("http", "one.example", "/c", 200), ("https", "two.example", "/d", 200),
        ("https", "two.example", "/e.exe", 200), ("http", FORGE, "/f", 200),
        ("https", WEB, "/g", 200), ("https", "three.example", "/h.json", 200)]
    for section in ("http", "dns_answers", "hosts", "gateway", "findings"):
        assert report[section] and all(row["simulated"] or row["blocked"]
                                       for row in report[section]), section
    assert {"download", "unusual_port", "bare_address", "other_resolver"} <= {
        finding["kind"] for finding in report["findings"]}
    assert "no real server" in tw("report", "vm").stdout
    assert "no real server" in tw("report", "vm", "--html").stdout
    assert json.loads(tw("report", "vm", "--summary").stdout)["simulated"] is True


def test_a_silent_shell_is_not_lost_in_a_scan_of_the_lan(lab, tw):
    guest = lab.start(simulated())
    for number in range(101, 113):
        say(guest, f"192.168.1.{number}", 445, b"")
    say(guest, guest.address_of("shell.example"), 4444, b"")
    tw.stop()
    report = lab.report()
    assert [finding["kind"] for finding in report["findings"]] == ["unusual_port", "scan"]
    assert report["new_names"] == ["shell.example"]


def test_clocks_and_connectivity_checks_get_the_right_answers(lab, tw):
    guest = lab.start(simulated())
    request = b"\x23" + bytes(39) + b"our time"
    server = guest.address_of("pool.ntp.org")
    answer = guest.connect(request, 123, socket.SOCK_DGRAM, server).recv(99)
    assert answer[0] & 7 == 4 and answer[24:32] == b"our time"
    assert abs(struct.unpack("!I", answer[40:44])[0] - 2208988800 - time.time()) < 60
    assert guest.curl("-w", "%{http_code}", "http://clients3.google.com/generate_204") == "204"
    assert guest.curl("http://www.msftconnecttest.com/connecttest.txt") == "Microsoft Connect Test"
    assert guest.address_of("dns.msftncsi.com") == "131.107.255.255"
    tw.stop()
    assert lab.report()["verdict"] == "no red flags"


def test_the_operators_files_are_served_by_host_and_path(lab, tw, folder):
    for path, text in {"c2.example/gate.php": "sleep", "c2.example/index.html": "front",
                       "default/gate.php": "any", "c2.example/a b.txt": "blank"}.items():
        (folder / "www" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "www" / path).write_text(text)
    (folder / "secret").write_text("secret")
    guest = lab.start_trusting(simulated("files = www"))
    for url, text in {"https://c2.example/gate.php?id=1": "sleep", "http://C2.example/": "front",
                      "http://b.example/gate.php": "any", "http://c2.example/a%20b.txt": "blank",
                      "http://c2.example/../../secret.txt": "OK\n"}.items():
        assert guest.trusting("--path-as-is", url) == text
    tw.stop()
    (folder / "policy").write_text(simulated("files = absent"))
    assert "absent" in tw("policy", "check", folder / "policy", status=2).stderr


@pytest.mark.parametrize("port", [25, 465, 587])
def test_mail_is_taken_and_kept(lab, tw, port):
    guest = lab.start_trusting(simulated())
    address = guest.address_of("mail.example")
    context = ssl.create_default_context(cafile=guest.root)
    if port == 465:
        client = smtplib.SMTP_SSL(local_hostname="guest", context=context, timeout=30)
    else:
        client = smtplib.SMTP(local_hostname="guest", timeout=30)
    client._host = "mail.example"
    with guest.namespace.entered():
        client.connect(address, port)
    if port == 587:
        client.starttls(context=context)
        client.login("thief", "password")
    client.sendmail("a@guest.example", ["b@mail.example"], "Subject: loot\r\n\r\n.dot\r\n")
    client.quit()
    bundle = tw.stop()
    assert b"Subject: loot\r\n\r\n.dot\r\n" in kept(bundle)
    [mail] = closed(bundle, kind="mail")
    assert "a@guest.example" in mail["from"] and "b@mail.example" in mail["to"]
    assert "mail" in {finding["kind"] for finding in lab.report()["findings"]}
    matches = tw.json("search", "--all", mail["sha256"], "mail.example", f"tcp/{port}",
                      "finding:mail")["matches"]
    assert len(matches) == 4
    assert all(seen.endswith(" (simulated)") for match in matches for seen in match["seen"])


def test_what_was_sent_is_kept_within_the_cap_and_the_log_has_its_size(lab, tw, folder):
    (folder / "big").write_bytes(bytes(200000))
    guest = lab.start_trusting(simulated("sent_cap = 64KiB"))
    guest.trusting("-H", "Transfer-Encoding: chunked", "-d", "loot", "https://drop.example/")
    guest.trusting("-d", "loot", "http://drop.example/")
    guest.trusting("-T", folder / "big", "https://drop.example/")
    bundle = tw.stop()
    files = kept(bundle)
    assert b"loot" in files and sum(map(len, files)) <= 65536
    big = closed(bundle, method="PUT")[0]
    assert big["size"] == 200000 > big["kept"]
    assert (bundle.path / "sent" / big["sha256"]).read_bytes() == bytes(big["kept"])


def test_what_was_sent_outlives_a_rollover_and_a_killed_supervisor(lab, tw):
    guest = lab.start_trusting(simulated(), "--rollover", "2s")
    guest.trusting("-d", "first", "https://drop.example/")
    count = len(tw.bundles())
    wait_until(lambda: (tw.bundles()[count - 1].path / "SHA256SUMS.sig").exists())
    guest.trusting("-d", "second", "https://drop.example/")
    gateway = lab.gateway()
    tw.supervisor().kill()
    assert gateway.ended(30)
    tw("cleanup", status=None)
    sent = [(bundle, data) for bundle in tw.bundles() for data in kept(bundle)]
    assert [data for _, data in sent] == [b"first", b"second"]
    assert sent[0][0].id != sent[1][0].id
    for bundle, _ in sent:
        bundle.check(bundle.manifest["completeness"])


def test_a_pinhole_works_beside_it_and_is_not_marked(lab, tw):
    network.sysctl("net/ipv4/ip_forward", 1)
    with lab.internet.far.entered():
        network.ip("route add 198.18.0.0/24 via 192.168.101.2")
    guest = lab.start(simulated(egress=f"allow = tcp {FORGE}:80"))
    assert guest.curl(f"http://{FORGE}/") == "hello"
    assert "Welcome" in guest.curl(f"http://{FORGE}:81/")
    tw.stop()
    assert [(row["port"], row["simulated"]) for row in lab.report()["http"]] == [
        (80, False), (81, True)]
    for term, seen in {"tcp/80": ["flow"],
                       "tcp/81": ["gateway (simulated)", "flow (simulated)"]}.items():
        assert [match["seen"] for match in tw.json("search", term)["matches"]] == [seen]
