"""doctor, and status --prometheus."""
import os
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

import forge
import network
import proxmox
from battery import FORGE, NIC, POLICY, RESOLVER
from network import GUEST_MAC, sh
from packets import GUEST, ROUTER, ip, tcp

HOOK = "hookscript: local:snippets/tapwitness\n"
VM = (f"{HOOK}ipconfig0: ip={GUEST}/24,gw={ROUTER}\nnameserver: {RESOLVER}\n"
      f"net0: virtio={GUEST_MAC},bridge=br0\n")


def findings(tw, *args, level="problem", status=None, **options):
    result = tw.json("doctor", *args, status=status, **options)
    assert all(row["remedy"] for row in result["findings"] if row["level"] != "ok")
    return {row["check"]: row["text"] for row in result["findings"] if row["level"] == level}


@pytest.fixture
def install_hook(checkout, build):
    def install(kind, path, old="", new=""):
        text = (checkout / "units/hooks" / kind).read_text().replace(old, new)
        path.write_text(text.replace("/usr/sbin/", f"{build}/"))
        path.chmod(0o755)
    return install


def test_the_host(tw, small_disk, tap):
    assert {"kernel", "capabilities"} <= findings(tw, level="ok", status=0).keys()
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
        f"dir: other\n\tpath /no\n\ndir: local\n\tpath {folder}\n")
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
    assert "virtiofs0" in problems(VM + "virtiofs0: samples\n")["channels"]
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
    assert values["backlog_oldest_seconds"] >= 7200 and "1 bundles" in findings(tw)["backlog"]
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
