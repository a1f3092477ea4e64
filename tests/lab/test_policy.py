"""Reading policies, and what they decide. Nothing here sends a packet."""
import itertools
import json
import os
import random
import shutil
import subprocess

import pytest

from network import checked, ip, libc, sh, wait_until


@pytest.fixture
def policy(folder):
    def write(text):
        (folder / "policy").write_bytes(text if isinstance(text, bytes) else text.encode())
        return folder / "policy"
    return write


def decisions(tw, path, *packets):
    lines = tw("policy", "explain", path, *" ".join(packets).split()).stdout.splitlines()
    return dict(zip(packets, (line.split()[0] for line in lines)))


@pytest.mark.parametrize("lines, expected", [
    (["deny = any 192.0.2.0/24", "allow = tcp 192.0.2.7:443"],
     {"tcp 192.0.2.7:443": "allow", "tcp 192.0.2.7:80": "deny", "udp 192.0.2.7:443": "deny"}),
    (["allow = any 192.0.2.0/24", "deny = tcp 192.0.0.0/16:443"], {"tcp 192.0.2.7:443": "allow"}),
    (["deny = tcp 192.0.2.7:1-1000", "allow = any 192.0.2.7:400-500"],
     {"tcp 192.0.2.7:443": "allow", "tcp 192.0.2.7:501": "deny", "icmp 192.0.2.7": "deny"}),
    (["deny = any 192.0.2.7:443", "allow = udp 192.0.2.7:443"],
     {"udp 192.0.2.7:443": "allow", "tcp 192.0.2.7:443": "deny"}),
    (["allow = tcp 192.0.2.7:10-19", "deny = tcp 192.0.2.7:15-24"],
     {"tcp 192.0.2.7:14": "allow", "tcp 192.0.2.7:15": "deny"}),
    (["allow = tcp any:443", "allow = tcp any:25", "allow = any 10.0.0.0/8"],
     {"tcp 192.168.1.1:443": "deny", "tcp 192.0.2.7:443": "allow", "tcp 192.0.2.7:25": "allow",
      "udp 10.9.9.9:9": "allow", "udp 192.0.2.7:443": "deny"}),
    (["mode = internet", "resolver = 192.168.1.53"],
     {"udp 192.168.1.53:53": "allow", "tcp 192.168.1.53:53": "allow",
      "tcp 192.168.1.53:853": "deny",
      "udp 192.0.2.7:53": "deny", "tcp 192.0.2.7:853": "deny", "47 192.0.2.7": "allow",
      "tcp [2001:db8::7]:443": "deny"}),
    (["ipv6 = on", "allow = any [64:ff9b::]/96", "allow = tcp [2001:db8::/64]:443"],
     {"tcp [64:ff9b::192.0.2.7]:443": "allow", "tcp [64:ff9b::10.0.0.1]:443": "deny",
      "tcp [64:ff9b::192.0.2.7]:25": "deny", "tcp [2001:db8::7]:443": "allow"}),
])
def test_the_most_specific_rule_decides_in_any_order(tw, policy, lines, expected):
    for order in (lines, lines[::-1]):
        assert decisions(tw, policy("\n".join(["[egress]", *order])), *expected) == expected


def test_the_built_in_denials(tw, policy):
    ip("address add 198.51.100.1/25 dev lo", "address add 2001:db8:1::1/64 dev lo")
    path = policy("[egress]\nmode = internet\nipv6 = on\nallow = tcp any:80\n")
    closed = ["10.0.0.1", "172.31.255.255", "192.168.0.1", "100.64.0.1", "127.0.0.1", "0.1.2.3",
              "169.254.169.254", "100.100.100.200", "168.63.129.16", "192.0.0.192", "198.19.0.1",
              "224.0.0.1", "240.0.0.1", "255.255.255.255", "198.51.100.1", "198.51.100.99",
              "[::1]", "[::]", "[fe80::1]", "[fd00:ec2::254]", "[ff02::1]", "[::ffff:10.0.0.1]",
              "[64:ff9b::a9fe:a9fe]", "[2002:a00:1::1]", "[2001:0:1::1]", "[2001:db8:1::9]"]
    public = ["192.0.2.1", "198.51.100.128", "203.0.113.1", "172.32.0.1", "[2001:db8::1]"]
    found = decisions(tw, path, *(f"tcp {address}:80" for address in closed + public))
    assert list(found.values()) == ["deny"] * len(closed) + ["allow"] * len(public)
    ports = decisions(tw, path, *(f"tcp 192.0.2.1:{port}" for port in (25, 465, 587, 53, 853)))
    assert set(ports.values()) == {"deny"}


def test_explain_names_the_rule(tw, policy):
    path = policy("[egress]\n\nallow = TCP 192.168.1.10:443 label=forge\n"
                  "[inbound]\nallow = tcp 192.168.1.5:22")
    assert tw("policy", "explain", path, "tcp", "192.168.1.10:443").stdout == \
        f"allow  {path}:3: allow = tcp 192.168.1.10:443 label=forge\n"
    assert tw.json("policy", "explain", path, "tcp", "10.0.0.5:443") == {
        "decision": "deny", "rule": "deny = any 10.0.0.0/8", "line": None, "builtin": True,
        "label": "private"}
    assert tw.json("policy", "explain", path, "icmp", "192.0.2.1")["rule"] == "mode = isolated"
    assert tw.json("policy", "explain", "--inbound", path, "tcp", "192.168.1.5:22")["line"] == 5
    for words in ("tcp 192.0.2.1", "icmp 192.0.2.1:1", "any 192.0.2.1:1", "tcp 192.0.2.0/24:1"):
        tw("policy", "explain", path, *words.split(), status=2)


def test_errors_name_the_line_and_the_cause(tw, policy):
    for line, word in [
        ("allow = tcp 192.0.2.7 443", "unexpected '443'"), ("allow = 192.0.2.7:443", "not a rule"),
        ("allow = sctp 192.0.2.7", "not a protocol"), ("allow = tcp 192.0.2.7:70000", "65535"),
        ("allow = tcp 192.0.2.7:90-80", "port"), ("allow = tcp 192.0.2.7:80,443", "port"),
        ("allow = tcp 192.0.2.7:", "port"), ("allow = icmp 192.0.2.7:1", "no ports"),
        ("allow = tcp 192.0.2.7/24", "192.0.2.0/24"), ("allow = tcp 192.0.2.0/33", "length"),
        ("allow = tcp 2001:db8::7:443", "brackets"), ("allow = tcp 192.0.2:443", "IP address"),
        ("allow = tcp 0x7f.1:443", "IP address"), ("allow = tcp *.example.com:443", "IP address"),
        ("allow = tcp no-such-host.invalid:443", "cannot resolve"),
        ('allow = tcp 192.0.2.7 label=a"b', "label"), ("mode = open", "isolated"),
        ("alow = tcp 192.0.2.7", "alow"), ("[outbound]", "[egress]"), ("resolver = dns", "IP"),
        ("ipv6 = on", "line 2"), ("rate_limit = 10Mb/s", "10MiB/s"), ("upload_quota = 0", "limit"),
        ("dhcp = 2001:db8::1", "IPv4"), ("router =", "no value"),
    ]:
        path = policy(f"[egress]\nipv6 = off\n{line}\n")
        error = tw("policy", "check", path, status=2).stderr
        assert error.startswith(f"{path}:3: ") and word in error and error.count("\n") == 1, error
    assert "no/such" in tw("start", "--name", "vm", "--interface", "tap0", "--policy", "no/such",
                           status=2).stderr


def test_warnings(tw, policy):
    path = policy("""[egress]
        allow = tcp 192.0.2.1:443
        deny = tcp 192.0.2.1:443
        allow = tcp 192.0.2.2:10-20
        deny = tcp 192.0.2.2:10-15
        deny = tcp 192.0.2.2:16-20
        allow = any 192.0.2.4/31
        deny = any 192.0.2.4
        deny = any 192.0.2.5
        allow = tcp [2001:db8::1]:443
        allow = any 224.0.0.0/3
        allow = any 10.0.0.0/8
        allow = tcp 192.0.2.8/30:1-100
        deny = tcp 192.0.2.8/31""")
    warnings = {w["line"]: w["warning"] for w in tw.json("policy", "check", path)["warnings"]}
    assert set(warnings) == {0, 2, 4, 7, 10, 11, 12}
    assert "resolver" in warnings[0] and "line 3" in warnings[2] and "ipv6 = off" in warnings[10]
    assert all("never" in warnings[line] for line in (2, 4, 7, 10, 11)) and "wide" in warnings[12]
    assert f"{path}:12: warning: " in tw("policy", "check", path).stderr


def test_a_policy_as_people_save_it(tw, policy):
    clean = "[egress]\nmode = internet\nallow = tcp 192.168.1.10:443\n[inbound]\nallow = udp any:9"
    messy = ("\ufeff  [Egress] # out\r\n\tMODE=Internet ; why\r\n  Allow =\tTCP  192.168.1.10:443 "
             "\r\n\r\n[INBOUND]\r\nallow: udp ANY:9")
    rules = [tw("firewall", "render", "--policy", policy(text)).stdout.split("map ", 1)[1]
             for text in (clean, messy, messy[1:].encode("utf-16"))]
    assert rules[0] == rules[1] == rules[2]


def test_the_examples_render_without_root_or_a_tap(tw, checkout, folder):
    program = shutil.copy(tw.program, folder)
    examples = sorted((checkout / "units/policies").glob("*.policy"))
    assert len(examples) == 7
    for example in examples:
        path = shutil.copy(example, folder)
        warnings = json.loads(tw("policy", "check", path, "--json").stdout)["warnings"]
        assert warnings == []
        text = subprocess.run([program, "firewall", "render", "--policy", path], env=tw.env,
                              user=65534, capture_output=True, text=True, check=True).stdout
        sh("nft", "-c", "-f", "-", input=text)


def test_decisions_and_idle_rules_are_those_of_a_search_through_every_packet(tw, policy):
    chance = random.Random(14)
    packets = list(itertools.product(("tcp", "udp", "icmp"), range(8), range(100, 110)))
    warned = 0
    for _ in range(30):
        rules = set()
        for _ in range(chance.randrange(1, 40)):
            size = 2 ** chance.randrange(4)
            low, high = sorted(chance.choices(range(101, 109), k=2))
            protocol = chance.choice(["tcp", "udp", "any", "any", "icmp"])
            ports = None if protocol == "icmp" or chance.random() < 0.2 else (low, high)
            rules.add((chance.choice(["allow", "deny"]), protocol, chance.randrange(0, 8, size),
                       size, ports))
        ranked = []
        for line, (action, protocol, base, size, ports) in enumerate(sorted(rules, key=str), 2):
            text = f"{action} = {protocol} 192.0.2.{base}" + (
                f"/{33 - size.bit_length()}" if size > 1 else "")
            text += ":" + "-".join(map(str, sorted(set(ports)))) if ports else ""
            rank = (size, ports[1] - ports[0] if ports else 65535, protocol == "any",
                    action == "allow", text)
            ranked.append((rank, line, {
                (kind, host, port) for kind, host, port in packets
                if protocol in (kind, "any") and base <= host < base + size
                and (not ports or kind != "icmp" and ports[0] <= port <= ports[1])}))
        path = policy("[egress]\n" + "".join(rank[-1] + "\n" for rank, _, _ in ranked))
        winners = [next((line for _, line, matched in sorted(ranked) if packet in matched), None)
                   for packet in packets]
        words = [word for kind, host, port in packets
                 for word in (kind, f"192.0.2.{host}" + f":{port}" * (kind != "icmp"))]
        answers = tw("policy", "explain", "--json", path, *words).stdout.splitlines()
        assert [json.loads(answer)["line"] for answer in answers] == winners
        idle = {row["line"] for row in tw.json("policy", "check", path)["warnings"]
                if "never decide" in row["warning"]}
        assert idle == {line for _, line, _ in ranked} - set(winners)
        warned += len(idle)
    assert warned > 30


def count_opens(path, action):
    opened, closed = 0x20, 0x10
    checked(watch := libc.inotify_init1(os.O_NONBLOCK))
    with open(watch, "rb", buffering=0) as events:
        # With the closings between them, the kernel cannot merge two openings into one event.
        checked(libc.inotify_add_watch(watch, bytes(path), opened | closed))
        action()
        return len(events.read(65536)) // 32


def test_a_list_that_is_named_many_times_is_read_once(tw, wire, policy, contain, folder):
    (folder / "list").write_text("a.example\nb.example\n")
    (folder / "link").symlink_to("list")
    paths = ["list", "./list", folder / "list", "link", "list"]
    text = ("[gateway]\n" + "".join(f"read_file = {path}\n" for path in paths)
            + "[expected]\nfile = link\nfile = ./list\n")
    results = []
    assert count_opens(folder / "list",
                       lambda: results.append(tw.json("policy", "check", policy(text)))) == 1
    assert results[0]["expected"] == ["a.example", "b.example"]

    # The policy is loaded again when the host's addresses change, from what was read at first.
    contain(text)
    (folder / "list").unlink()
    ip("address add 192.0.2.1/24 dev br0")
    wait_until(lambda: tw.bundles()[0].events("host_prefixes_changed"))
    lists = json.loads((tw.stop().path / "lists.json").read_text())
    assert {path for path in lists if lists[path]} == {"list", "link"}
