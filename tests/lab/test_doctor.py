"""doctor, and status --prometheus."""
import os
import re
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

import controlled
import forge
import network
import proxmox
from battery import FORGE, NIC, POLICY, RESOLVER
from network import GUEST_MAC, sh
from packets import GUEST, ROUTER, ip, tcp
from world import GATEWAY

HOOK = "hookscript: files:snippets/tapwitness\n"
VM = (f"{HOOK}ipconfig0: ip={GUEST}/24,gw={ROUTER}\nnameserver: {RESOLVER}\n"
      f"net0: virtio={GUEST_MAC},bridge=br0\n")


def findings(tw, *args, level="problem", status=None, **options):
    result = tw.json("doctor", *args, status=status, **options)
    assert all(row["remedy"] for row in result["findings"] if row["level"] != "ok")
    return {row["check"]: row["text"] for row in result["findings"] if row["level"] == level}


@pytest.fixture
def install_hook(checkout, build, tw):
    def install(kind, path, old="", new=""):
        text = (checkout / "units/hooks" / kind).read_text().replace(old, new)
        text = text.replace("/tapwitness hook", f"/tapwitness --config {tw.config} hook")
        text = text.replace(' "$@"', f' --state={tw.state} "$@"')
        path.write_text(text.replace("/usr/sbin/", f"{build}/"))
        path.chmod(0o755)
    return install


def test_the_host(tw, small_disk, tap):
    assert {"kernel", "capabilities"} <= findings(tw, level="ok", status=0).keys()
    assert "saved rules" in tw("doctor").stdout
    assert not os.listdir(tw.state) and not sh("nft", "list", "ruleset")
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    assert "CAP_NET_RAW" in findings(tw, prefix=powerless, status=3)["capabilities"]
    findings(tw, prefix=["setpriv", "--bounding-set=-sys_admin"], status=4)
    tw.start().kill()
    (tw.state / "keys/host.key").chmod(0o644)
    (tw.state / "last-sealed").touch()
    os.utime(tw.state / "last-sealed", (2**32, 2**32))
    tw.config.write_text("[record]\nmin_free = 1GiB\n")
    assert findings(tw, status=3).keys() == {"key", "clock", "space", "runs"}
    tw.config.write_text("[record]\nmin_fre = 1\n")
    assert "min_fre" in findings(tw, status=3)["config"]


def test_a_proxmox_guest(tw, folder, install_hook):
    def problems(text=VM, section="policy = policy"):
        node.configure(text, section)
        return findings(tw)

    node = proxmox.Node(tw)
    (folder / "policy").write_text(POLICY)
    (node.root / "storage.cfg").write_text(
        f"dir: other\n\tpath /no\n\ndir: files\n\tpath {folder}\n")
    assert "missing" in problems()["hook"]
    (folder / "snippets").mkdir()
    install_hook("proxmox", folder / "snippets/tapwitness", "exec", "#exec")
    assert "commented out" in problems()["hook"]
    install_hook("proxmox", folder / "snippets/tapwitness", "/usr/sbin/", "/no/such/")
    assert "not installed" in problems()["hook"]
    install_hook("proxmox", folder / "snippets/tapwitness")
    assert not problems(VM + f"[good]\n{HOOK}[special:cloudinit]\nname: x\n[PENDING]\ncores: 2\n")
    assert "no hookscript" in problems(VM.replace(HOOK, ""))["hook"]
    assert not problems(VM.replace(HOOK, ""), None)
    assert "'clean'" in problems(VM + "[clean]\ncores: 1\n")["snapshot"]
    assert "pending" in problems(VM + "[PENDING]\ndelete: hookscript\n")["snapshot"]
    assert "never have a tap" in problems(VM + "net1: e1000=52:54:00:00:00:01\n")["start"]
    assert "vsock" in problems(VM + "args: -device vhost-vsock-pci\n")["channels"]
    assert "shared folder (virtiofs0)" in problems(VM + "virtiofs0: samples\n")["channels"]
    assert "192.0.2.53" in problems(VM.replace(RESOLVER, "192.0.2.53"))["resolver"]
    assert "192.168.101.2" in problems(VM.replace(ROUTER, "192.168.101.2"))["router"]
    assert GUEST in problems(section="policy = policy\nip = 192.168.101.84")["address"]
    assert "absent" in problems(section="policy = absent")["policy"]
    node.launch(["sleep", "600"])
    assert "no recorder" in problems()["recorder"]
    node.hook("pre-start")
    assert not problems()


def test_a_libvirt_guest_and_one_by_hand(tw, folder, install_hook, tap):
    (folder / "libvirt/qemu").mkdir(parents=True)
    (folder / "libvirt/hooks/qemu.d").mkdir(parents=True)
    for name in ("runner-1", "unmanaged"):
        (folder / f"libvirt/qemu/{name}.xml").write_text(
            "<domain><devices><interface type='bridge'/><vsock/></devices></domain>")
    tw.config.write_text(f"[libvirt]\nconfig_dir = libvirt\n[guest runner-*]\n[guest vm]\n"
                         f"interface = {NIC}\n")
    assert findings(tw, "runner-1").keys() == {"hook", "channels"}
    install_hook("libvirt", folder / "libvirt/hooks/qemu.d/tapwitness")
    assert findings(tw).keys() == {"channels", "recorder"}
    assert "unmanaged" not in tw("doctor", status=3).stdout
    tw.start()
    findings(tw, "vm", status=0)
    findings(tw, "typo", status=3)


@pytest.mark.parametrize("family, policy, rules, level", [
    ("bridge", "drop", "udp dport 53 accept; ether type arp accept", "problem"),
    ("bridge", "accept", "ip daddr 192.168.0.0/16 tcp dport { 80, 443 } drop", "problem"),
    ("bridge", "accept", "ip daddr { 10.0.0.0/8, 192.168.1.0/28 } jump strict", "problem"),
    ("bridge", "accept", "ip daddr { 10.0.0.0/8, 192.168.1.0/29 } jump strict", None),
    ("bridge", "accept", "tcp dport 444-500 drop; iifname other drop", None),
    ("bridge", "drop", f"ip saddr {GUEST} ip daddr {FORGE} tcp dport 443 accept", None),
    ("bridge", "drop", "oifname wire0 accept", "note"),
    ("bridge", "accept", "oifname other drop", "note"),
    ("bridge", "accept", f"ip daddr . tcp dport {{ {FORGE} . 444 }} drop", "note"),
    ("bridge", "accept", "tcp dport vmap { 443 : accept, 444 : drop }", "note"),
    ("inet", "drop", "ct state established,related accept", None),
])
@pytest.mark.once
def test_another_table_is_judged_as_the_kernel_does(tw, wire, folder, family, policy, rules, level):
    (folder / "policy").write_text(f"[egress]\nallow = tcp {FORGE}:443\n")
    tw.config.write_text(f"[guest vm]\npolicy = policy\ninterface = {NIC}\n")
    tw.start()
    sh("nft", f"table {family} theirs {{ chain strict {{ counter drop; }}; chain way {{ "
       f"type filter hook forward priority 0; policy {policy}; {rules}; }}; }}")
    assert wire.passes(ip(FORGE, tcp(443))) == (level != "problem")
    assert [name for name in ("problem", "note")
            if "theirs way" in findings(tw, level=name).get("tables", "")] == [level] * bool(level)
    if family == "inet":
        network.ip(f"link set {wire.tap.name} nomaster")
        assert "inet theirs way" in findings(tw)["tables"]


def test_metrics(tw, tap, contain):
    tw.config.write_text("[s3]\nendpoint = http://127.0.0.1:1\nbucket = b\n")
    contain(POLICY)
    forge.bundle(tw, name="old", age=7200)
    for port in (22, 23, 443):
        tap.write(ip(FORGE, tcp(port)))
    tw.wait_for_frames(3)
    values = {sample.name[len("tapwitness_"):]: sample.value
              for family in text_string_to_metric_families(tw("status", "--prometheus").stdout)
              for sample in family.samples}
    assert {"runs_live": 1, "frames_total": 3, "frames_lost_total": 0, "packets_blocked_total": 2,
            "backlog_bundles": 1}.items() <= values.items()
    assert values["backlog_oldest_seconds"] >= 7200
    assert re.match(r"1 bundle of .* waits for the store, since 2", findings(tw)["backlog"])
    tw.config.write_text("[record]\nmin_fre = 1\n")
    text = tw("status", "--prometheus", status=2).stdout
    tw.config.write_text("")
    assert "_runs_live 1" in text and "_backlog_known 0" in text and "backlog_bytes" not in text


@pytest.mark.once
def test_a_dormant_table_drops_nothing(tw, wire, folder):
    (folder / "policy").write_text(f"[egress]\nallow = tcp {FORGE}:443\n")
    tw.config.write_text(f"[guest vm]\npolicy = policy\ninterface = {NIC}\n")
    tw.start()
    sh("nft", "table bridge theirs { flags dormant; chain way { "
       "type filter hook forward priority 0; policy drop; }; }")
    assert wire.passes(ip(FORGE, tcp(443))) and "theirs" not in tw("doctor").stdout


@pytest.mark.once
def test_the_live_run_is_compared_with_its_section(tw, tap, folder):
    section = f"[guest vm]\npolicy = policy\ninterface = {NIC}\n"
    tw.start(nic=NIC)
    (folder / "policy").write_text(POLICY)
    tw.config.write_text(section)
    assert "only observes" in findings(tw, status=3)["enforced"]
    tw.stop()
    tw.start()
    findings(tw, status=0)
    (folder / "policy").write_text(f"[egress]\nallow = tcp {FORGE}:443\n")
    assert "enforced" in findings(tw, status=3)
    tw("reload", "vm")
    findings(tw, status=0)
    pid = tw.status()["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        assert "supervisor" in findings(tw, status=3)
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.once
def test_a_definition_that_cannot_be_read_is_unknown(tw, folder):
    (folder / "pve/qemu-server/830.conf").mkdir(parents=True)
    (folder / "libvirt/qemu").mkdir(parents=True)
    (folder / "libvirt/qemu/vm.xml").write_text("<domain><devices>")
    tw.config.write_text("[proxmox]\nconfig_dir = pve\n[libvirt]\nconfig_dir = libvirt\n"
                         "[guest 830]\n[guest vm]\n")
    for name, file in (("830", "830.conf"), ("vm", "vm.xml")):
        assert file in findings(tw, name, level="unknown", status=4)["definition"]


@pytest.fixture
def domain(tw, folder):
    """A libvirt host with a domain that has a section. Returns where its hook goes."""
    for name in ("qemu", "hooks/qemu.d"):
        (folder / "libvirt" / name).mkdir(parents=True)
    (folder / "libvirt/qemu/runner-1.xml").write_text(
        "<domain><devices><interface type='bridge'/></devices></domain>")
    tw.config.write_text("[libvirt]\nconfig_dir = libvirt\n[guest runner-*]\n")
    return folder / "libvirt/hooks/qemu.d/tapwitness"


def of_hooks(tw, *args):
    return [(row["level"], row["text"]) for row in tw.json("doctor", *args, status=None)["findings"]
            if row["check"] == "hook"]


def test_a_glob_stands_for_the_guests_that_it_matches(tw, folder, domain):
    def unmatched(*args):
        return [row["guest"] for row in tw.json("doctor", *args, status=None)["findings"]
                if "no hypervisor" in row["text"]]

    (folder / "pve/qemu-server").mkdir(parents=True)
    (folder / "pve/qemu-server/830.conf").write_text("cores: 1\n")
    tw.config.write_text(tw.config.read_text() + "[guest r*]\n[guest 8[0-9]?]\n[guest typo-*]\n"
                         "[proxmox]\nconfig_dir = pve\n")
    assert unmatched() == ["typo-*"] and not unmatched("runner-*")
    assert "runner-1: it has a section but" in tw("doctor", "runner-*", status=3).stdout


SH = "#!/bin/sh\n"
FLAGS = "--config {config} --state {state}"


def test_the_calls_in_a_hook_are_followed(tw, folder, domain):
    (folder / "a b.conf").symlink_to(tw.config)
    for script, level, words in [
        (SH + f'exec {{program}} {FLAGS} hook libvirt "$@"', "ok", "calls"),
        (SH + "{program} hook --state={state}/ libvirt --config='{folder}/a b.conf'", "ok", ""),
        (SH + f"{{program}} \\\n  {FLAGS} \\\n  hook libvirt # not {{program}} doctor", "ok", ""),
        (SH + "export TAPWITNESS_CONFIG={config}\n{program} --state {state} hook libvirt",
         "ok", ""),
        (SH + f'system("{{program}} {FLAGS} hook libvirt @ARGV");', "ok", ""),
        (SH + 'run(["{program}", "--config", "{config}", "--state", "{state}", "hook", "libvirt"])',
         "ok", ""),
        (SH + "{program} --state {state} hook libvirt", "problem", "another configuration"),
        (SH + "{program} --config {config} hook libvirt", "unknown", "/var/lib/tapwitness"),
        (SH + "{program} --config /no/such hook libvirt", "problem", "vetoes every start"),
        (SH + '{program} --config "$FILE" hook libvirt', "unknown", "a variable"),
        (SH + f"{{program}} {FLAGS} hook proxmox", "unknown", "no plain call"),
        (SH + f'echo "{{program}} {FLAGS} hook libvirt"', "unknown", "no plain call"),
        (SH + f"# {{program}} {FLAGS} hook libvirt", "problem", "commented out"),
        (f"#!/bin/sh\r\n{{program}} {FLAGS} hook libvirt\r\n", "problem", "DOS line endings"),
        (f"{{program}} {FLAGS} hook libvirt", "problem", "kills every running guest"),
    ]:
        domain.write_text(script.format(program=tw.program, config=tw.config, state=tw.state,
                                        folder=folder))
        domain.chmod(0o755)
        found = [row for row in of_hooks(tw) if row[0] != "note"]
        assert any(row[0] == level and words in row[1] for row in found), (script, found)
        assert level != "ok" or len(found) == 1, (script, found)


def test_libvirts_hooks_are_checked_even_with_no_section(tw, folder, domain):
    tw.config.write_text("[libvirt]\nconfig_dir = libvirt\n")
    assert not of_hooks(tw)
    tw("hook", "install", "libvirt")
    assert [level for level, _ in of_hooks(tw)] == ["ok", "ok"]
    (folder / "libvirt/hooks/network.d/tapwitness").unlink()
    assert "no network hook" in findings(tw, level="note", status=0)["hook"]
    domain.symlink_to(domain.rename(folder / "shipped"))
    assert "is a link:" in str(of_hooks(tw))
    (folder / "shipped").unlink()
    assert "a link to nothing" in str(of_hooks(tw))


@pytest.mark.once
@pytest.mark.parametrize("ports, passes", [("{ 53, 3128 }", False), ("40000-40999", True)])
def test_a_host_firewall_must_accept_the_gateways_real_ports(tw, lab, folder, ports, passes):
    def firewall(ports):
        sh("nft", "table inet theirs; delete table inet theirs; table inet theirs { chain in { "
           "type filter hook input priority 0; ct state established accept; "
           f"ip daddr {GATEWAY} tcp dport != {ports} reject with tcp reset; "
           f"ip daddr {GATEWAY} udp dport != {ports} drop; }}; }}")

    network.sysctl("net/ipv4/ip_local_port_range", "40000 40999")
    guest = lab.start(controlled.policy())
    tw.config.write_text("[guest vm]\npolicy = policy\ninterface = tap0,ip=198.18.0.10\n")
    firewall(ports)
    guest.fetch("http://www.read.example/", status=0 if passes else 7)
    rows = [row for row in tw.json("doctor", status=None)["findings"] if row["check"] == "tables"]
    assert [row["level"] for row in rows] == ([] if passes else ["problem"] * 2), rows
    assert passes or f"{GATEWAY} tcp dport 40000-40999" in rows[1]["remedy"]
    firewall("40000-40998")
    assert "port 40999" in findings(tw)["tables"]


def test_a_guest_that_has_used_up_its_share(tw, folder):
    (tw.state / "evidence/vm").mkdir(parents=True)
    (tw.state / "evidence/vm/old").write_bytes(os.urandom(2 << 20))
    tw.config.write_text("[guest vm]\nmax_disk = 3MiB\n[guest other]\nmax_disk = 2MiB\n")
    assert "space" not in findings(tw)
    tw.config.write_text("[guest vm]\nmax_disk = 2MiB\n")
    assert "the bundles of vm take" in findings(tw, status=3)["space"]
