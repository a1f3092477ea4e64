"""The gateway's lists as other tools keep them."""
import pytest

from controlled import policy, refusals


def test_a_name_with_a_port_is_served_on_that_port_alone(tw, lab, folder):
    (folder / "endpoints").write_text(
        "a.read.example:443\n*.other.example:80\nboth.read.example:80\nBoth.Read.Example.:443\n"
        "any.read.example:80\nany.read.example\nsame.read.example\nsame.read.example:80\n")
    guest = lab.start(policy(lists="read_file = endpoints\n"))
    served = {f"{name}:{port}" for name in ("a.read", "x.other", "both.read", "any.read",
                                            "same.read") for port in (80, 443)
              if guest.connect(f"CONNECT {name}.example:{port} HTTP/1.1\r\n\r\n".encode())
              .recv(100).startswith(b"HTTP/1.1 200")}
    assert served == {"a.read:443", "x.other:80", "both.read:80", "both.read:443", "any.read:80",
                      "any.read:443", "same.read:80", "same.read:443"}
    assert "only on other ports" in guest.fetch("http://a.read.example/")
    assert refusals(tw.stop()).count("port") == 3


@pytest.mark.once
def test_the_self_check_tries_a_name_on_its_own_port(tw, folder):
    (folder / "policy").write_text(policy(lists="read = forge.example:22 mirror.example:80\n"))
    plan = tw.json("selfcheck", "plan", "vm", "--policy", folder / "policy")
    assert [target["target"] for target in plan["targets"]
            if target["expect"] == "open" and target["target"].startswith("proxy:")] == [
        "proxy:198.18.0.1:mirror.example:80"]


@pytest.mark.once
def test_a_port_that_the_proxy_does_not_use_is_warned_of(tw, folder):
    (folder / "policy").write_text(policy(lists="read = forge.example:22 mirror.example:80\n"))
    said = tw("policy", "check", folder / "policy").stderr
    assert "forge.example:22" in said and "add 22 to ports" in said and "mirror" not in said
    (folder / "policy").write_text(policy("ports = 22 80", lists="read = forge.example:22\n"))
    assert "forge" not in tw("policy", "check", folder / "policy").stderr
    (folder / "policy").write_text(policy(lists="read = forge.example:65536\n"))
    assert "the port of" in tw("policy", "check", folder / "policy", status=2).stderr


@pytest.mark.once
def test_every_address_in_a_list_is_named_with_its_pinhole(tw, folder):
    (folder / "squid").write_text("a.example\n203.0.113.9\nb.example\n203.0.113.10:8080\n"
                                  "198.51.100.0/28\n2001:db8::1\n")
    (folder / "policy").write_text(policy(lists="read_file = squid\n"))
    said = tw("policy", "check", folder / "policy", status=2).stderr
    for pinhole in ("203.0.113.9:443", "203.0.113.10:8080", "198.51.100.0/28:443",
                    "[2001:db8::1]:443"):
        assert f"'allow = tcp {pinhole}'" in said
    (folder / "squid").write_text("".join(f"203.0.113.{n}\n" for n in range(1, 201)))
    said = tw("policy", "check", folder / "policy", status=2).stderr
    assert "200 addresses" in said and said.endswith(" more\n")
