import socket

from battery import FORGE, WEB
from controlled import lines, policy, refusals
from messages import dns, sized
from world import GATEWAY, OTHER_WEB


def test_only_listed_names_go_upstream(tw, lab):
    guest = lab.start()
    for transport in ("+notcp", "+tcp"):
        assert guest.dig(transport, "+short", "Www.READ.example.") == f"{WEB}\n"
        for name in ("secret.example", "secretread.example", "secret\\.read.example",
                     "read.example.secret.test", "secret.lan.example", "."):
            assert "status: REFUSED" in guest.dig(transport, name)
    assert OTHER_WEB in guest.run("getent", "ahostsv4", "other.example").stdout
    assert guest.dig("+short", "a.read.example").split() == ["b.example.", WEB]
    assert guest.dig("+short", "read.example", "MX") == "1 mx.read.example.\n"
    assert "Truncated" in (long := guest.dig("long.read.example", "TXT")) and "x" * 200 in long
    assert "ANSWER: 0" in guest.dig("read.example", "HTTPS")
    assert "ANSWER: 0" in guest.dig("lan.example")
    assert guest.dig("+short", "self.read.example") == ""
    assert guest.dig("+short", "mixed.read.example") == f"{WEB}\n"
    assert guest.dig("+short", "loop.read.example", "AAAA") == ""
    bundle = tw.stop()
    assert "secret" not in lab.upstream_log.read_text()
    assert "www.read" in lab.upstream_log.read_text()
    assert lines(bundle, "lookup")[0]["name"] == "www.read.example"
    first, second = lines(bundle)[:2]
    assert first | {"time": 0, "bytes_from_guest": 0} == {
        "time": 0, "event": "dns", "transport": "udp", "name": "www.read.example", "type": "A",
        "addresses": [WEB], "removed": [], "bytes_from_guest": 0, "bytes_to_guest": 50,
        "class": "read", "decision": "allowed", "reason": "listed", "rule": "read = .read.example"}
    assert (second["name"], second["decision"]) == ("secret.example", "refused")
    assert [FORGE] in [line["removed"] for line in lines(bundle)]
    assert {port for row in bundle.fields("udp.port", where=f"udp && ip.addr == {GATEWAY}")
            for port in [min(map(int, row[0].split(",")))]} == {53}


def test_dns_all_resolves_but_opens_nothing(tw, lab):
    guest = lab.start(policy("dns = all"))
    assert guest.dig("+short", "any.example") == f"{WEB}\n"
    assert "not_listed" in guest.fetch("http://any.example/")
    assert [line["decision"] for line in lines(tw.stop())] == ["audited", "refused"]


def test_the_limits_on_names_and_rate(tw, lab):
    guest = lab.start(policy("dns_names = 3\ndns_rate = 5"))
    client = guest.connect(port=53, kind=socket.SOCK_DGRAM)

    def code(name):
        client.send(dns(name))
        return client.recv(512)[3] & 15
    assert [code(f"n{n}.read.example") for n in (1, 2, 3, 4, 1)] == [0, 0, 0, 5, 0]
    assert "dns_names = 3" in guest.fetch("http://n5.read.example/")
    refused = [code("n1.read.example") for _ in range(300)].count(5)
    bundle = tw.stop()
    assert sum(line["count"] for line in lines(bundle, "unlogged")) == refused > 100
    assert "n4." not in lab.upstream_log.read_text() and "n5." not in lab.upstream_log.read_text()


def test_odd_clients(tw, lab):
    guest = lab.start()
    stream = guest.connect(port=53)
    for byte in b"".join(sized(dns("read.example", ident=n), 2) for n in (1, 2)):
        stream.send(bytes([byte]))
    with stream.makefile("rb") as replies:
        assert [replies.read(int.from_bytes(replies.read(2)))[1] for _ in (1, 2)] == [1, 2]
    for junk in (b"\0\0", b"\xff\xff", sized(b"x" * 20, 2)):
        assert guest.connect(junk, port=53).recv(1) == b""
    guest.connect(dns("read.example", WEB), port=53, kind=socket.SOCK_DGRAM)
    assert guest.dig("+short", "read.example") == f"{WEB}\n"
    assert refusals(tw.stop()) == ["framing"] * 4


def test_an_upstream_that_is_away(tw, lab):
    guest = lab.start(policy().replace("upstream = ", "upstream = 127.0.0.1:9\n#"))
    assert "SERVFAIL" in guest.dig("read.example")
    assert guest.fetch("-w", "%{http_code}", "http://read.example/").endswith("502")
    assert [line["decision"] for line in lines(tw.stop())] == ["failed"] * 2
