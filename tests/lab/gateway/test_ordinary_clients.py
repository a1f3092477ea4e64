"""What everyday programs and hosts need of the gateway."""
import contextlib
import pathlib
import re
import signal
import socket
import struct
import threading
import time

import pytest

import network
from battery import RESOLVER, WEB
from controlled import (Client, closed, inspecting, lines, policy, read_all, refusals,
                        transparent)
from messages import dns, sized
from network import GUEST_MAC, sh, wait_until
from world import GATEWAY, OTHER_WEB


def record(owner, kind, data):
    return struct.pack("!HHHIH", 0xc000 + owner, kind, 1, 60, len(data)) + data


def answer_with(query, addresses, alias):
    end = query.index(b"\0", 12) + 5
    records = [record(end + 12 if alias else 12, 1, socket.inet_aton(address))
               for address in addresses if query[end - 3] == 1]
    if alias:
        labels = b"".join(sized(label, 1) for label in alias.encode().split(b"."))
        records.insert(0, record(12, 5, labels + b"\0"))
    return (query[:2] + struct.pack("!HHHI", 0x8180, 1, len(records), 0) + query[12:end]
            + b"".join(records))


@pytest.fixture
def resolver(lab, cleanup):
    """Starts an upstream that answers with decide(query), and returns a policy that uses it."""
    def start(decide, text, alias=None):
        with lab.internet.far.entered():
            wire = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        wire.bind((RESOLVER, 5300))

        def reply(query, peer):
            wire.sendto(answer_with(query, decide(query), alias), peer)

        def serve():
            while (asked := wire.recvfrom(512))[1]:
                threading.Thread(target=reply, args=asked, daemon=True).start()

        def stop():
            """Or it would go on reading from whichever socket next gets that number."""
            with contextlib.suppress(OSError):
                wire.shutdown(socket.SHUT_RD)
            server.join()
        server = threading.Thread(target=serve, daemon=True)
        server.start()
        cleanup.callback(stop)
        return text.replace(f"upstream = {RESOLVER}", f"upstream = {RESOLVER}:5300")
    return start


def test_250_requests_for_one_name_share_a_question(lab, tw, resolver):
    arrived = threading.Event()
    guest = lab.start(resolver(lambda _: arrived.wait(30) and [WEB], policy()))
    request = b"GET http://read.example/ HTTP/1.0\r\n\r\n"
    connections = [guest.connect(request) for _ in range(250)]
    arrived.set()
    assert all(read_all(connection).endswith(b"hello") for connection in connections)
    assert not refusals(tw.stop())


def test_an_alias_with_eight_addresses_is_not_truncated(lab, tw, resolver):
    addresses = [f"203.0.113.{number}" for number in range(1, 9)]
    alias = "a-rather-long-name-of-a-content-network.eu-west-1.balancer.example"
    guest = lab.start(resolver(lambda _: addresses, policy(), alias))
    assert guest.dig("+short", "+noedns", "+ignore", "read.example").split() == [
        f"{alias}.", *addresses]


def test_a_slow_answer_after_fast_ones_arrives_and_no_cache_hides_a_question(lab, tw, resolver):
    asked = []

    def decide(query):
        asked.append(query)
        time.sleep(1.2 * (b"slow" in query))
        return [WEB]
    guest = lab.start(resolver(decide, policy()))
    for _ in range(6):
        assert guest.address_of("fast.read.example") == WEB
    assert len(asked) >= 6
    assert guest.connect(dns("slow.read.example"), 53, socket.SOCK_DGRAM).recv(512).endswith(
        socket.inet_aton(WEB))


def test_a_dead_first_address_does_not_hold_up_the_second(lab, tw, resolver):
    with lab.internet.far.entered():
        sh("nft", "-f", "-", input="table ip t { chain c { type filter hook input priority 0; "
           f"ip daddr {OTHER_WEB} counter drop; }}; }}")
    guest = lab.start(resolver(lambda _: [OTHER_WEB, WEB], policy()))
    connection = guest.tunnel("read.example:80")
    with lab.internet.far.entered():
        # Waiting for it to time out would have taken four SYNs.
        assert int(re.search(r"packets (\d+)", sh("nft", "list", "ruleset"))[1]) in (1, 2, 3)
    connection.close()


def test_an_https_url_sent_to_the_proxy_is_fetched_and_judged(lab, tw):
    guest = lab.start(policy("upstream_ca_file = site.pem"))
    for line, end in (("GET https://read.example/", b"hello"),
                      ("GET https://b.example/", b"write\n"),
                      ("DELETE https://read.example/", b"body\n")):
        assert guest.talk(f"{line} HTTP/1.0\r\n\r\n".encode()).endswith(end)
    assert [(line["name"], line["port"], line["reason"]) for line in closed(tw.stop())] == [
        ("read.example", 443, "listed"), ("b.example", 443, "not_listed"),
        ("read.example", 443, "method")]


@pytest.mark.parametrize("target", ["ws://{}:8080/chat", "http://{}:8080/chat"])
def test_a_websocket_keeps_its_upgrade_only_to_a_write_name(lab, tw, target):
    def talk(connection):
        if b"upgrade: websocket" not in connection.recv(1000).lower():
            return connection.sendall(b"HTTP/1.1 426 No\r\nContent-Length: 0\r\n\r\n")
        connection.sendall(b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
        connection.sendall(connection.recv(100).upper())

    def ask(name):
        connection = guest.connect(f"GET {target.format(name)} HTTP/1.1\r\nHost: {name}:8080\r\n"
                                   "Upgrade: websocket\r\nConnection: Upgrade\r\n\r\n".encode())
        return connection, connection.recv(1000).split()[1]
    lab.serve(8080, talk)
    guest = lab.start(policy("ports = 8080"))
    connection, status = ask("other.example")
    connection.sendall(b"frame")
    assert (status, read_all(connection)) == (b"101", b"FRAME")
    assert ask("read.example")[1] in (b"403", b"426")


@pytest.mark.parametrize("inspects", [False, True])
def test_a_parent_proxy_carries_everything(lab, tw, folder, cleanup, inspects):
    asked = []

    def parent(connection):
        head = connection.recv(4000)
        asked.append(b" ".join(head.split()[:2]))
        if not head.startswith(b"CONNECT"):
            return connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nparent")
        with lab.internet.far.entered(), socket.create_connection((WEB, 443)) as server:
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(server, connection), daemon=True).start()
            copy(connection, server)

    def copy(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
    lab.serve(8888, parent)
    make = inspecting if inspects else transparent
    guest = lab.start(make(f"parent_proxy = http://{RESOLVER}:8888"))
    assert guest.fetch("http://read.example/a") == guest.curl("http://read.example/a") == "parent"
    assert guest.fetch("https://read.example/") == guest.curl("https://read.example/") == "hello"
    assert "not_listed" in guest.fetch("http://b.example/")
    assert asked == [b"GET http://read.example/a"] * 2 + [b"CONNECT read.example:443"] * 2


def test_every_bad_line_of_a_list_is_reported_at_once(tw, folder):
    (folder / "names").write_text("good.example:443\nbad..example\nfine.example\nworse.example:0\n")
    (folder / "policy").write_text(policy(lists="read_file = names\n"))
    errors = tw("policy", "check", folder / "policy", status=2).stderr
    assert re.findall(r"(?:names:|line )(\d+)", errors) == ["2", "4"]


def test_explain_takes_names_and_urls(tw, folder):
    (folder / "policy").write_text(transparent(
        "inspect = api.read.example\npermit = POST api.read.example/v1/*\n"
        "write = ssh.example:22"))
    cases = {("tcp", "read.example:443"): "allow  read = .read.example",
             ("tcp", "b.example:443"): "deny  the name is in neither",
             ("tcp", "ssh.example:22"): "allow  write = ssh.example",
             ("tcp", "ssh.example:443"): "deny  ssh.example is listed only on other ports",
             ("dns", "A.Other.Example."): "allow  write = .other.example",
             ("POST", "http://read.example/"): "deny  a read name",
             ("POST", "https://read.example/"): "allow  read = .read.example (not inspected",
             ("POST", "https://api.read.example/v1/a"): "allow  permit = POST",
             ("POST", "https://api.read.example/v1/../a"): "deny  a read name",
             ("tcp", "169.254.169.254:80"): "deny  "}
    said = tw("policy", "explain", folder / "policy", *(word for case in cases for word in case))
    assert [line[:len(start)] for line, start in zip(said.stdout.splitlines(), cases.values())] == [
        *cases.values()]


def test_a_cap_with_a_period_comes_back_and_status_shows_its_use(lab, tw):
    def cap():
        return tw.status()["policy"]["caps"]["upload_cap"]
    guest = lab.start(policy("upload_cap = 2KiB/1h"))
    assert (cap()["used"], cap()["period_seconds"]) == (0, 3600)
    wait_until(lambda: "upload_cap = 2" in guest.fetch("http://read.example/" + "x" * 900,
                                                       status=None))
    assert cap()["used"] > 1024 and "refused for it so far: 1" in tw("status").stdout
    lab.reload(policy("upload_cap = 2KiB/1s"))
    wait_until(lambda: not cap()["used"])
    assert guest.fetch("http://read.example/") == "hello"


@pytest.mark.once
def test_stalled_downloads_pin_a_bounded_amount_of_kernel_memory(lab, tw):
    stalled = threading.Semaphore(0)

    def flood(connection):
        connection.settimeout(2)
        try:
            while True:
                connection.sendall(bytes(1 << 20))
        except TimeoutError:
            stalled.release()
            connection.settimeout(None)
            connection.recv(1)
    lab.serve(8080, flood)
    guest = lab.start(policy("ports = 8080"), "--filter", "arp")
    for _ in range(32):
        connection = guest.tunnel("read.example:8080")
        # Buffers grow only while the reader keeps up.
        assert len(connection.makefile("rb").read(24 << 20)) == 24 << 20
    assert all(stalled.acquire(timeout=60) for _ in range(32))
    held = re.findall(r"skmem:\(r(\d+),.*?,w(\d+)", sh("ss", "-tnm"))
    assert len(held) == 64 and sum(int(size) for pair in held for size in pair) <= 128 << 20


@pytest.mark.once
def test_a_frozen_gateway_is_replaced_and_leaves_a_gap(lab, tw):
    guest = lab.start()
    gateway = lab.gateway()
    gateway.signal(signal.SIGSTOP)
    assert gateway.ended(60)
    assert guest.fetch("http://read.example/") == "hello"
    bundle = tw.stop("gaps")
    assert bundle.causes() == {"gateway_down"} and len(bundle.events("gateway_died")) == 1


@pytest.mark.parametrize("text", [policy(), transparent()], ids=["proxy", "transparent"])
def test_with_netns_the_gateway_stays_where_the_uplink_is(lab, tw, namespace, folder, text):
    jail, inside = namespace(), namespace()
    network.ip(f"address del {GATEWAY}/24 dev br0")
    with jail.entered():
        network.ip(f"link add tap0 up type veth peer name eth0 address {GUEST_MAC} "
                   f"netns {inside.path}", f"address add {GATEWAY}/24 dev tap0")
    lab.contain(text, "--netns", jail.path, nic=f"tap0,mac={GUEST_MAC},ip=198.18.0.10")
    guest = Client(inside, "198.18.0.10", folder).boot(resolver=GATEWAY, router=GATEWAY)
    for _ in range(2):
        gateway = lab.gateway()
        assert guest.fetch("https://read.example/") == "hello"
        assert (pathlib.Path(f"/proc/{gateway.pid}/ns/net").readlink()
                == pathlib.Path("/proc/thread-self/ns/net").readlink())
        sh("nft", "flush ruleset")
        assert "gateway_sent4" in sh("nft", "list", "ruleset")
        lab.reload(text)
        gateway.kill()
    if "transparent" in text:
        assert guest.curl("https://read.example/") == "hello"
    assert lines(tw.stop("gaps"), "close")
    wait_until(lambda: sh("nft", "list", "ruleset") == "")
