"""Pinholes by name, and names that lead into a denied range. The names are in a hosts file."""
import json
import socket
import tempfile

import pytest

import network
from battery import FORGE, NEIGHBOUR, NIC, WEB
from packets import ip, tcp
from world import OTHER_WEB

RULE = "allow = tcp forge.example:443"


class Host:
    """Runs tapwitness with a hosts file of its own, and a /dev whose system log is ours."""

    def __init__(self, tw, cleanup):
        self.tw, self.folder, self.policy = tw, tw.folder, tw.folder / "policy"
        self.log = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        (self.folder / "dev/net").mkdir(parents=True)
        (self.folder / "dev/null").touch()
        self.log.bind(str(self.folder / "dev/log"))
        self.log.settimeout(30)

    def __call__(self, addresses, lines, *args, **options):
        (self.folder / "hosts").write_text("".join(f"{a} forge.example\n" for a in addresses))
        self.policy.write_text("\n".join(["[egress]", *lines, ""]))
        mounts = ('mount --bind "$0/hosts" /etc/hosts && mount --bind /dev/null "$0/dev/null" && '
                  'mount --bind /dev/net "$0/dev/net" && mount --rbind "$0/dev" /dev && exec "$@"')
        return self.tw(*args, prefix=["unshare", "-m", "sh", "-c", mounts, self.folder], **options)

    def check(self, addresses, *lines, status=0):
        return self(addresses, lines, "policy", "check", self.policy, status=status).stderr

    def start(self, addresses, *lines):
        errors = self(addresses, lines, "start", "--name", "vm", "--interface", NIC, "--policy",
                      self.policy).stderr
        self.tw.supervisor()
        return errors

    def log_until(self, text):
        lines = [""]
        while text not in lines[-1]:
            lines.append(self.log.recv(4096).decode())
        return "\n".join(lines)


@pytest.fixture
def named(tw, cleanup):
    return Host(tw, cleanup)


def test_check_warns_of_a_name_in_a_denied_range(named):
    network.ip("address add 198.51.100.1/24 dev lo")
    for addresses, lines, denial in [
        ([FORGE], [RULE], "192.168.0.0/16"), ([WEB, FORGE], [RULE], "192.168.0.0/16"),
        ([FORGE], [RULE + " label=private"], "192.168.0.0/16"), (["127.0.0.9"], [RULE], "127."),
        (["198.51.100.1"], [RULE], "198.51.100.1"), (["fd00::7"], [RULE, "ipv6 = on"], "fc00::"),
        ([WEB], [RULE, "deny = any 203.0.113.0/24"], "203.0.113.0/24"),
        ([FORGE], [RULE, "allow = tcp 192.168.1.0/24:80"], "192.168.0.0/16"),
    ]:
        [warning] = [line for line in named.check(addresses, *lines).splitlines()
                     if "private" in line]
        assert warning.startswith(f"{named.policy}:2: warning: forge.example resolves to")
        assert addresses[-1] in warning and denial in warning


def test_check_is_quiet_where_nothing_is_opened(named):
    for addresses, lines in [
        ([WEB], [RULE]), ([WEB], ["allow = tcp forge.example:25"]), ([WEB, "fd00::7"], [RULE]),
        ([FORGE], [RULE + " private"]), ([FORGE], [RULE + " label = forge  Private"]),
        ([FORGE], [RULE + " private label=forge"]), ([FORGE], ["deny = any forge.example"]),
        ([FORGE], [RULE, "allow = tcp 192.168.1.0/24:400-500"]),
        ([WEB], [RULE, "deny = udp 203.0.113.0/24"]), ([FORGE], ["[inbound]", RULE]),
    ]:
        errors = named.check(addresses, *lines)
        assert "resolves to" not in errors and errors.count("resolved once") == 1, errors
    assert "resolved once" not in named.check([], f"allow = tcp {FORGE}:443")


def test_private_goes_only_with_a_pinhole_by_name(named):
    for lines in (["allow = tcp any:443 private"], [f"allow = tcp {FORGE}:443 private"],
                  ["deny = tcp forge.example private"], ["[inbound]", RULE + " private"]):
        assert "host name" in named.check([FORGE], *lines, status=2)


@pytest.mark.parametrize("word", ["", " private"])
def test_the_start_warns_its_caller_and_the_log(tw, wire, named, word):
    warning = f"{named.policy}:2: warning: forge.example resolves to {FORGE}"
    assert named.start([FORGE], RULE + word).count(warning) == (not word)
    assert named.log_until("is armed").count(warning) == (not word)
    assert wire.passes(ip(FORGE, tcp(443)))
    bundle = tw.stop()
    assert len(bundle.manifest["policy"]["warnings"]) == (not word)
    assert RULE in [rule["rule"] for rule in bundle.manifest["policy"]["rules"]]


def test_a_run_in_the_foreground_warns_once(tap, named):
    errors = named([FORGE], [RULE], "record", "--name", "vm", "--interface", NIC, "--policy",
                   named.policy, "--", "true").stderr
    assert errors.count(f"forge.example resolves to {FORGE}") == 1


def test_a_reload_never_moves_a_public_name_there(tw, wire, named):
    def reached():
        return [address for address in (WEB, OTHER_WEB, FORGE, NEIGHBOUR)
                if wire.passes(ip(address, tcp(443)))]

    named.start([WEB], RULE)
    named([OTHER_WEB], [RULE], "reload", "vm")
    for addresses in ([FORGE], [OTHER_WEB, FORGE]):
        for flags in ([], ["--dry-run"]):
            error = named(addresses, [RULE], "reload", "vm", *flags, status=2).stderr
            assert f"{named.policy}:2: forge.example has moved from {OTHER_WEB} to {FORGE}" in error
    assert reached() == [OTHER_WEB] and len(tw.status()["policy"]["history"]) == 2
    named([FORGE], [RULE + " private"], "reload", "vm")
    assert reached() == [FORGE]
    assert "resolves to" in named([NEIGHBOUR], [RULE], "reload", "vm").stderr
    assert reached() == [NEIGHBOUR] and NEIGHBOUR in tw.status()["policy"]["warnings"][0]


def test_the_supervisor_refuses_the_move_by_itself(tw, wire, named):
    """An older program's reload, which checks nothing before it asks."""
    named.start([WEB], RULE)
    request = json.dumps({"op": "reload", "path": str(named.policy)})
    [address] = (path for path in tw.state.glob("run/vm/*") if path.is_socket())
    with (tempfile.TemporaryFile("w+") as file,
          socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control):
        file.write(json.dumps({"forge.example": [FORGE]}) + "\n" + named.policy.read_text())
        file.seek(0)
        control.connect(str(address))
        socket.send_fds(control, [request.encode()], [file.fileno()])
        assert "has moved" in json.loads(control.recv(4096))["error"]
    assert wire.passes(ip(WEB, tcp(443))) and not wire.passes(ip(FORGE, tcp(443)))
