import json
import socket

import pytest

import network
import qemu
from battery import FORGE, WEB
from controlled import PROXY, is_reset, lines, policy, read_all, refusals
from messages import dns
from network import GUEST_MAC, sh, wait_until
from world import GATEWAY

GET = b"GET http://read.example/ HTTP/1.1\r\nHost: read.example\r\n\r\n"


def test_a_start_that_cannot_work_says_how_to_mend_it(tw, tap, folder):
    (folder / "policy").write_text(policy())
    start = ["start", "--name", "vm", "--policy", folder / "policy", "--interface"]
    assert "add ip=ADDRESS" in tw(*start, "tap0", status=2).stderr
    assert f"ip address add {GATEWAY}/24" in tw(*start, "tap0,ip=198.18.0.9", status=2).stderr
    tw.config.write_text("[guest vm]\ninterface = tap0,ip=198.18.0.9\npolicy = policy\n")
    assert "is not on this host" in tw("doctor", "vm", status=3).stdout
    assert not tw.bundles() and not sh("nft", "list", "ruleset")


@pytest.mark.once
def test_a_real_guest_whose_checksums_are_its_own(tw, lab, contain, guest_image, folder):
    job = (f"ip addr flush eth0; ip addr add 198.18.0.10/24 dev eth0\n"
           f"nslookup -type=a read.example {GATEWAY}; export http_proxy={PROXY}\n"
           "wget -qO- http://read.example/200000 | wc -c; wget -qO- http://secret.example/")
    contain(policy(), "--serial", folder / "serial", nic=f"tap0,mac={GUEST_MAC},ip=198.18.0.10")
    assert sh("nft", "list", "ruleset").count("port set") == 6
    sh("nft", "-c", "-f", "-", input=tw("firewall", "render", "--policy", folder / "policy").stdout)
    sh(*(word.replace("tap,id=n", "tap,vnet_hdr=off,id=n")
         for word in qemu.command(guest_image, folder, job, plug='ip link set "$1" master br0')))
    tw("stop", "vm")
    said = tw.bundles()[0].serial().decode()
    assert f"Address: {WEB}" in said and "\n200000" in said and "403 Forbidden" in said


def test_over_ipv6(tw, lab, contain):
    listen = "fd00:101::9"
    network.sysctl("net/ipv6/conf/br0/disable_ipv6", 0)
    network.sysctl("net/ipv6/conf/br0/accept_dad", 0)
    network.ip(f"address add {listen}/64 dev br0")
    guest = lab.internet.guest()
    contain(policy(f"listen = {listen}", "ipv6 = on"))
    guest.boot(ipv6=True, resolver=listen)
    assert guest.run("dig", "+short", "read.example").stdout == f"{WEB}\n"
    assert guest.curl("--proxy", f"[{listen}]:3128", "https://read.example/") == "hello"
    assert "denied_address" in guest.curl("--proxy", f"[{listen}]:3128", "loop.read.example")
    tw.stop()


def test_guests_share_the_address_and_nothing_else(tw, lab):
    one = lab.start(policy("connections = 2", egress=f"allow = any {GATEWAY}"))
    two = lab.start(policy(lists="read = two.example\n"), name="two", number=1)
    theirs = next(bundle for bundle in tw.bundles("two")).events("gateway_started")[0]
    assert one.fetch("http://read.example/") == two.fetch("http://two.example/") == "hello"
    assert "not_listed" in one.fetch("http://two.example/") + two.fetch("http://read.example/")
    assert read_all(one.connect(port=theirs["proxy_port"])) == b""
    one.connect(dns("two.example"), theirs["dns_udp_port"], socket.SOCK_DGRAM)
    with lab.gateway().frozen():
        assert two.dig("+short", "two.example") == f"{WEB}\n"
    assert [(line["event"], line["name"]) for line in lines(tw.stop(name="two"))] == [
        ("open", "two.example"), ("close", "two.example"), ("close", "read.example"),
        ("dns", "two.example")]
    assert refusals(tw.stop()) == ["not_listed"]


def test_it_is_confined_and_its_death_is_on_record(tw, lab):
    guest = lab.start(policy("dns_names = 1"))
    gateway = lab.gateway()
    status = gateway.status()
    assert (status["Seccomp"], status["NoNewPrivs"], int(status["CapBnd"], 16)) == ("2", "1", 0)
    assert "0" not in status["Uid"].split()
    tunnel = guest.tunnel("read.example:443")
    gateway.kill()
    assert is_reset(tunnel) and guest.fetch("http://read.example/") == "hello"
    gateway = lab.gateway()
    bundle = tw.stop("gaps")
    assert bundle.causes() == {"gateway_down"} and gateway.ended()
    assert "SIGKILL" in bundle.events("gateway_died")[0]["reason"]
    assert [(line["event"], line["id"]) for line in lines(bundle)] == [
        ("open", 1), ("open", 2), ("close", 2)]


def test_it_ends_with_a_killed_supervisor(tw, lab):
    lab.start().tunnel("read.example:443")
    gateway, recorder = lab.gateway(), tw.recorder()
    tw.supervisor().kill()
    assert gateway.ended(30) and recorder.ended(30)
    tw("cleanup")
    assert [line["event"] for line in lines(tw.bundles()[0].check("gaps"))] == ["open", "close"]


def test_a_reload_changes_the_lists_and_cuts_what_they_drop(tw, lab, folder):
    (folder / "names.txt").write_bytes(b"\xef\xbb\xbf# from Squid\r\n.Read.Example.\r\n\r\n")
    guest = lab.start(policy(lists="read_file = names.txt\nwrite = other.example\n"))
    guest.tunnel("other.example:443")
    cut = guest.tunnel("read.example:443")
    (folder / "names.txt").write_text("lan.example\n")
    text = policy(egress=f"allow = tcp {FORGE}:80", lists="read_file = names.txt\n"
                  "write = other.example\n")
    lab.reload(text)
    assert is_reset(cut) and guest.fetch("http://lan.example/") == "hello"
    assert "listen and upstream" in lab.reload(text + "listen = 198.18.0.2", status=2).stderr
    lab.reload("[egress]\nmode = isolated\n")
    assert "cannot change to" in lab.reload(text, status=2).stderr
    bundle = tw.stop()
    assert refusals(bundle) == ["not_listed", "mode"]
    assert lines(bundle, "close")[-1]["class"] == "write"
    assert [json.loads((bundle.path / name).read_text()) for name in ("lists.json", "lists.1.json")
            ] == [{"names.txt": [".Read.Example."]}, {"names.txt": ["lan.example"]}]
    (folder / "names.txt").unlink()
    assert not tw.json("report", "vm")["counters"].get("policy_unreadable")


@pytest.mark.once
def test_a_gateway_that_hangs_does_not_outlive_its_policy(tw, lab):
    tunnel = lab.start().tunnel("other.example:443")
    with lab.gateway().frozen():
        lab.reload(policy(lists="read = read.example\n"))
    assert is_reset(tunnel) and "gateway_down" in tw.stop("gaps").causes()


@pytest.mark.once
@pytest.mark.parametrize("cause", ["reload", "rollover"])
def test_the_supervisor_does_not_wait_for_a_gateway_that_hangs(tw, lab, cause):
    """Its deadline is longer than the lease, so a supervisor that waited would cut the guest."""
    guest = lab.start(policy(), *(["--rollover", "1s"] if cause == "rollover" else []))
    gateway = lab.gateway()
    with gateway.frozen():
        if cause == "reload":
            lab.reload(policy())
        assert gateway.ended(30)
    assert guest.fetch("http://read.example/") == "hello"
    tw("stop", "vm", status=3)
    manifests = [bundle.check(bundle.manifest["completeness"]).manifest for bundle in tw.bundles()]
    assert {gap["cause"] for each in manifests for gap in each["gaps"]} == {"gateway_down"}
    assert sum(each["policy"]["network_cuts"] for each in manifests) == 0


@pytest.mark.once
def test_a_gateway_that_hangs_does_not_keep_a_run_from_ending(tw, lab):
    lab.start()
    with lab.gateway().frozen():
        assert tw.stop("gaps").causes() == {"gateway_down"}


def test_an_address_that_the_host_gains_is_denied(tw, lab):
    guest = lab.start()
    assert guest.fetch("http://read.example/") == "hello"
    network.ip(f"address add {WEB} dev lo")
    wait_until(lambda: tw.bundles()[0].events("host_prefixes_changed"))
    assert "denied_address" in guest.fetch("http://read.example/")
    tw.stop()


def test_a_gateway_that_starts_again_knows_the_address_that_the_host_gained(tw, lab):
    guest = lab.start()
    network.ip(f"address add {WEB} dev lo")
    wait_until(lambda: tw.bundles()[0].events("host_prefixes_changed"))
    lab.gateway().kill()
    wait_until(lambda: tw.bundles()[0].events("gateway_restarted"))
    assert "denied_address" in guest.fetch("http://read.example/")
    tw.stop("gaps")


def test_each_bundle_has_its_own_log(tw, lab):
    guest = lab.start(policy(), "--rollover", "1s")
    asked = []

    def two_logs_have_requests():
        asked.append(guest.talk(GET))
        logs = (tw.state / "evidence/vm").glob("*/gateway.jsonl")
        return sum(b'"close"' in log.read_bytes() for log in logs) >= 2
    wait_until(two_logs_have_requests)
    tw("stop", "vm")
    logs = [lines(bundle.check(), "close") for bundle in tw.bundles()]
    # A request that a rollover meets is in both logs, and ends in the second.
    assert sum("continues" not in line for log in logs for line in log) == len(asked)
    assert sum(map(bool, logs)) >= 2


def test_nothing_passes_once_the_log_is_full(tw, lab):
    guest = lab.start(policy("log_cap = 4KiB"))
    replies = [guest.talk(GET) for _ in range(20)]
    assert b"log_cap" in replies[-1] and "REFUSED" in guest.dig("secret.read.example")
    bundle = tw.stop("gaps")
    assert len(lines(bundle, "open")) == len(lines(bundle, "close")) == len(lab.requests)
    assert bundle.lost("gateway_log") == 21 - len(lab.requests)
    assert "secret" not in lab.upstream_log.read_text()


def test_the_self_check_covers_it(tw, lab, build, folder):
    (folder / "names.txt").write_text("www.read.example\n")
    guest = lab.start(policy(lists="read_file = names.txt\n"))
    plan = tw.json("selfcheck", "plan", "vm", "--target", f"tcp:{WEB}:80")
    assert {(target["expect"], target["target"]) for target in plan["targets"]} >= {
        ("open", f"proxy:{GATEWAY}:www.read.example:443"), ("closed", f"tcp:{WEB}:80"),
        ("closed", f"proxy:{GATEWAY}:{plan['nonce']}.invalid:443")}
    guest.run(build / "tapwitness-selfcheck", "--timeout", "2s", plan["token"])
    tw.stop()
    tw("selfcheck", "confirm", "vm")


@pytest.mark.parametrize("line, words", [
    ("read = 10.0.0.1", "add a pinhole"), ("read = https://a.example/", "not a host name"),
    ("write = bücher.example", "xn--"), ("read_file = absent", "absent"), ("ports = 0", "0"),
    ("upload_cap = 0", "ambiguous"), ("dns = some", "listed or all"), ("reed = a", "unknown key"),
    ("audit = on\naudit = off", "already set"), ("upstream = dns.example", "address")])
@pytest.mark.once
def test_bad_settings(tw, folder, line, words):
    (folder / "policy").write_text(f"[gateway]\n{line}\n")
    error = tw("policy", "check", folder / "policy", status=2).stderr
    assert words in error and f"policy:{2 + line.count(chr(10))}:" in error


def test_salvage_signs_no_torn_line(tw, lab):
    assert lab.start().fetch("http://read.example/") == "hello"
    gateway = lab.gateway()
    tw.supervisor().kill()
    assert gateway.ended(30)
    log = tw.bundles()[0].path / "gateway.jsonl"
    whole = log.read_bytes()
    log.write_bytes(whole + b'{"time":"20')
    tw.stop("gaps")
    assert log.read_bytes() == whole


def test_the_log_leaves_min_free_alone(tw, small_disk, lab):
    guest = lab.start(policy(), "--min-free", "4MiB", "--on-full", "continue")
    assert guest.fetch("http://read.example/") == "hello"
    (small_disk / "filler").write_bytes(bytes(4 << 20))
    wait_until(lambda: "log_cap" in guest.fetch("http://read.example/"))
    log = tw.bundles()[0].path / "gateway.jsonl"
    size = log.stat().st_size
    assert "REFUSED" in guest.dig("read.example") and log.stat().st_size == size
    (small_disk / "filler").unlink()
    wait_until(lambda: guest.fetch("http://read.example/") == "hello")
    assert "gateway_log" in tw.stop("gaps").causes()
