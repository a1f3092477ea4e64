import functools
import http.server
import re
import socket
import struct

import pytest

from battery import FORGE, WEB
from controlled import PROXY, is_reset, lines, policy, read_all, refusals
from messages import handshake, openssl_hello, records
from network import sh, wait_until
from world import OTHER_WEB


def request(line="GET http://read.example/", *headers, host="read.example", body=""):
    return "\r\n".join([f"{line} HTTP/1.1", *[f"Host: {host}"] * bool(host), *headers, "",
                        body]).encode("latin-1")


def statuses(reply):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d+)", reply)]


def test_curl_gets_what_is_listed(tw, lab):
    guest = lab.start()
    for scheme in ("http", "https"):
        assert len(guest.fetch(f"{scheme}://READ.example./3000000")) == 3000000
        assert guest.fetch("-d", "news", f"{scheme}://post.read.example/") == "hello"
    assert guest.fetch("-T-", "-HExpect: 100-continue", "http://other.example/") == "hello"
    assert "200 OK" in guest.fetch("-I", "http://read.example/9", "http://other.example/9")
    assert guest.fetch("http://mixed.read.example/") == "hello"
    assert "only GET and HEAD" in guest.fetch("-d", "secret", "http://read.example/")
    assert "neither read nor write" in guest.fetch("http://secret.example/")
    assert "Tapwitness-Rule: not_listed" in guest.fetch("-i", "https://secret.example/", status=56)
    assert "8080 is not among" in guest.fetch("http://read.example:8080/")
    assert "192.168.0.0/16" in guest.fetch("http://lan.example/")
    assert "127.0.0.0/8" in guest.fetch("http://loop.read.example/")
    assert "own address" in guest.fetch("http://self.read.example/")
    guest.knock(WEB, 80)
    bundle = tw.stop()
    assert b"secret" not in b"".join(body for *_, body in lab.requests)
    assert "secret" not in lab.upstream_log.read_text()
    done = lines(bundle, "close")
    assert [(line["method"], line["class"], line["address"]) for line in done[:2]] == [
        ("GET", "read", WEB), ("POST", "write", WEB)]
    assert 3000000 < done[0]["bytes_to_guest"] < 3000300 and 0 < done[0]["bytes_from_guest"] < 200
    assert {line["id"] for line in lines(bundle, "open")} == {
        line["id"] for line in done if line["decision"] == "allowed"}
    assert refusals(bundle) == ["method", "not_listed", "not_listed", "port",
                                *["denied_address"] * 3] and done[-3]["address"] == FORGE
    assert {min(map(int, row[0].split(","))) for row in bundle.fields("tcp.port", where="tcp")} == {
        3128, 80}
    report = tw.json("report", "vm")
    assert report["verdict"] == "suspicious" and not report["counters"]["disagreements"]
    assert {row["name"] for row in tw.json("report", "vm", "--class", "write")["gateway"]} == {
        "post.read.example", "other.example"}
    (tw.folder / "suggested").write_text(tw("policy", "suggest", "vm").stdout)
    assert tw.json("policy", "check", tw.folder / "suggested")["mode"] == "controlled"
    assert re.search(r"(?m)^write = post.read.example", (tw.folder / "suggested").read_text())


@pytest.mark.once
def test_git_and_apt_work_through_it(tw, lab, folder):
    site = folder / "site"
    sh("git", "init", "-q", site / "repo")
    sh("git", "-c", "user.name=lab", "-c", "user.email=lab@example", "commit", "--allow-empty",
       "-qm", "first", cwd=site / "repo")
    sh("git", "update-server-info", cwd=site / "repo")
    (site / "Packages").write_text("Package: stage2\nVersion: 1\nArchitecture: all\n")
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    lab.internet.serve(8080, site=files)
    lab.internet.serve(8443, tls=True, site=files)
    guest = lab.start(policy("ports = 8080, 8443"))
    guest.run("git", "-c", f"http.proxy={PROXY}", "-c", "http.sslVerify=false", "clone",
              "https://read.example:8443/repo/.git", folder / "clone")
    assert "first" in sh("git", "log", cwd=folder / "clone")
    for part in ("etc/apt/apt.conf.d", "var/lib/apt/lists/partial"):
        (folder / part).mkdir(parents=True)
    (folder / "etc/apt/sources.list").write_text("deb [trusted=yes] http://read.example:8080/ ./\n")
    (folder / "apt.conf").write_text(
        f'Dir "{folder}"; Acquire::http::Proxy "{PROXY}"; APT::Sandbox::User "root";')
    guest.run("env", f"APT_CONFIG={folder}/apt.conf", "apt-get", "update")
    assert "stage2" in next(folder.glob("var/lib/apt/lists/*Packages")).read_text()
    assert not refusals(tw.stop())


def test_addresses_and_unclear_requests_are_refused(tw, lab):
    guest = lab.start(policy("audit = on"))
    post = functools.partial(request, "POST http://other.example/", host="other.example")
    literals = [WEB, WEB + ".", "3405803856", "0xcb007150", "0313.0.0161.0120", "203.28952",
                "0XCB.0.0x71.0x50", f"[::ffff:{WEB}]", "[2001:db8::80]"]
    unclear = [
        post("Content-Length: 1", "Transfer-Encoding: chunked", body="0\r\n\r\n"),
        post("Content-Length: 1", "Content-Length: 2"), post("Content-Length: +1"),
        post("Transfer-Encoding: gzip, chunked"), post("Transfer-Encoding : chunked"),
        post("Transfer-Encoding: chunked", "Transfer-Encoding: chunked"),
        post("Transfer-Encoding: chunked", body="zz\r\n"), post("Transfer-Encoding: identity"),
        post("Transfer-Encoding: chunked").replace(b"1.1", b"1.0"), post("A: b\0c"),
        post("A: b\rHost: c"), post("A: " + "b" * 33000), post("Host: other.example"),
        request(host="secret.example"), request(host=""), request(host="read.example:81"),
        request("GET /"), request("GET http://secret.example@read.example/"),
        request("GET ftp://read.example/"), request("GET http://read.example/\tx"),
        request("CONNECT read.example"), request("CONNECT read.example:443", "Content-Length: 1"),
        b"GET http://read.example/\r\n\r\n", b"GET http://read.ex", openssl_hello("read.example")]
    for text in [*(request(f"GET http://{host}/", host=host) for host in literals),
                 *(request(f"CONNECT {host}:443", host="") for host in literals), *unclear]:
        assert statuses(guest.talk(text)) == [403], text
    assert refusals(tw.stop()) == ["ip_literal"] * 2 * len(literals) + ["framing"] * len(unclear)
    assert not lab.requests


def test_every_request_on_a_connection_is_judged(tw, lab):
    guest = lab.start()
    chunked = request("PUT http://other.example/b", "Transfer-Encoding: chunked",
                      "Proxy-Authorization: x", host="other.example",
                      body="2;ext\r\nab\r\n1\r\nc\r\n0\r\nTrailer: x\r\n\r\n")
    with_body = request("GET http://read.example/c", "Content-Length: 1", body="x")
    assert statuses(guest.talk(request() + request("GET http://read.example?a#b") + chunked
                               + with_body + request())) == [200, 200, 200, 403]
    assert [(path, body) for _, path, _, body in lab.requests] == [
        ("/", b""), ("/?a", b""), ("/b", b"abc")]
    assert "Proxy-Authorization" not in lab.requests[2][2]
    assert statuses(guest.talk(request("CONNECT lan.example:80", host=""))) == [403]
    inside = request("CONNECT read.example:80") + request("GET /d")
    for last in (request("POST /", "Content-Length: 0"), request("GET /", host="other.example")):
        assert statuses(guest.talk(inside + last)) == [200, 200, 403]
    assert [line["address"] for line in lines(tw.stop(), "close")[:3]] == [WEB, WEB, OTHER_WEB]


def test_a_tunnel_to_443_must_name_its_host(tw, lab):
    guest = lab.start()
    hello = openssl_hello("read.example")
    wrong = [openssl_hello("other.example"), openssl_hello(None), request("GET /"),
             records(handshake(b"read.example\0x")), records(handshake(b"x.read.example"))]
    for data in wrong:
        tunnel = guest.tunnel("read.example:443")
        tunnel.sendall(data)
        assert is_reset(tunnel)
    tunnel = guest.tunnel("read.example:443")
    for byte in records(hello[5:], 100):
        tunnel.send(bytes([byte]))
    assert tunnel.recv(1) == b"\x16"
    done = lines(tw.stop(), "close")
    assert [(line["reason"], line["bytes_from_guest"]) for line in done] == [
        ("sni", 0)] * len(wrong) + [("listed", len(records(hello[5:], 100)))]


@pytest.mark.parametrize("cap, name, args", [
    ("upload_cap", "read.example", ["-T", "big"]), ("write_cap", "other.example", ["-T", "big"]),
    ("download_cap", "read.example", [])])
def test_a_cap_holds_inside_a_tunnel_and_outlives_the_process(tw, lab, folder, cap, name, args):
    (folder / "big").write_bytes(bytes(1000000))
    guest = lab.start(policy(f"{cap} = 100000"))
    args = [folder / word if word == "big" else word for word in args]
    assert guest.run("curl", "-sSk", "--proxy", PROXY, *args, f"https://{name}/1000000",
                     status=None).returncode in (18, 52, 55, 56)
    lab.gateway().kill()
    assert f"{cap} = 97.7 KiB" in guest.fetch(f"http://{name}/")
    if cap == "upload_cap":
        assert guest.fetch("-T", folder / "big", "https://other.example/") == "hello"
    line = lines(tw.stop("gaps"), "close")[0]
    assert line["reason"] == cap and max(line["bytes_from_guest"], line["bytes_to_guest"]) == 100000


def test_what_is_cut_off_never_looks_whole(tw, lab):
    guest = lab.start(policy("ports = 81\ndownload_cap = 1000\nconnections = 1"))
    with lab.internet.far.entered(), socket.create_server(("", 81)) as listener:
        def exchange(first, then=b""):
            client = guest.connect(first + then)
            server = lab.cleanup.enter_context(listener.accept()[0])
            assert server.recv(1000)
            return client, server

        def reset(connection):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.close()
        get = request("GET http://read.example:81/", host="read.example:81")
        client, server = exchange(get)
        reset(client)
        assert read_all(server) == b""
        for opening in (b"", request("CONNECT read.example:81", host="")):
            client, server = exchange(opening, get)
            server.sendall(b"HTTP/1.0 200 OK\r\n\r\npart")
            wait_until(lambda: client.recv(1000).endswith(b"part"))
            reset(server)
            assert is_reset(client)
        client, server = exchange(get)
        server.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + bytes(5000))
        assert is_reset(client)
    assert [(line["decision"], line["reason"]) for line in lines(tw.stop(), "close")] == [
        ("failed", "guest"), *[("failed", "upstream")] * 2, ("refused", "download_cap")]


def test_the_proxys_lookups_count_against_the_rate(tw, lab):
    guest = lab.start(policy("dns_rate = 1"))
    replies = [guest.talk(request(f"GET http://{n}.read.example/", host=f"{n}.read.example"))
               for n in range(40)]
    passed = sum(b"hello" in reply for reply in replies)
    assert refusals(tw.stop()) == ["dns_rate"] * (40 - passed) and 2 <= passed < 40
    assert lab.upstream_log.read_text().count("query[A]") == passed


def test_slow_clients_lose_their_places(tw, lab):
    guest = lab.start(policy("connections = 3"))
    slow = [guest.connect(), guest.connect(b"GET http://read.example/ HT"),
            guest.tunnel("read.example:443")]
    assert b"connections = 3" in guest.connect().recv(1000)
    for connection in slow:
        connection.close()
    lab.reload(policy("idle_timeout = 1s"))
    silent, tunnel = guest.connect(), guest.tunnel("read.example:443")
    dripping = guest.connect(b"GET http://read.example/")
    wait_until(lambda: dripping.send(b"a") and [
        line for line in lines(tw.bundles()[0], "close") if line["reason"] == "idle"][1:])
    assert b" 408 " in dripping.recv(1000) and read_all(silent) == b"" and is_reset(tunnel)
    assert [line["reason"] for line in lines(tw.stop(), "unlogged")] == ["connections"]


def test_audit_lets_public_names_through_and_says_so(tw, lab):
    guest = lab.start(policy("audit = on"))
    assert guest.fetch("https://new.example/", "-d", "x", "http://read.example/") == "hello" * 2
    assert all("not_listed" in guest.fetch(f"http://{name}/") for name in ("nas", "nas.local"))
    assert "denied_address" in guest.fetch("http://x.lan.example/")
    assert sorted((line["decision"], line["reason"]) for line in lines(tw.stop(), "open")) == [
        ("audited", "method"), ("audited", "not_listed")]
    assert {"new.example", "read.example"} <= set(
        tw.json("report", "vm", "--class", "write")["names"])
