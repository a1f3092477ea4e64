"""The libvirt hook on a stock Debian hypervisor, whose AppArmor enforces Debian's profiles."""
import base64
import contextlib
import json
import pathlib
import re

import pytest

import machine
import network
import sandbox
from network import GUEST_MAC, sh

ROOT = pathlib.Path(__file__).resolve().parents[2]
HOOK = "/etc/libvirt/hooks/qemu.d/tapwitness"
LOCAL = "/usr/local/sbin/tapwitness"
# It has no disk, so its firmware prints on the console and asks the network for something to boot.
DOMAIN = f"""<domain type='qemu'><name>NAME</name><memory unit='MiB'>64</memory>
  <os><type machine='pc'>hvm</type><boot dev='network'/><bios useserial='yes'/></os>
  <devices><controller type='usb' model='none'/><memballoon model='none'/>
    <interface type='bridge'><source bridge='br0'/><mac address='{GUEST_MAC}'/>
      <model type='virtio'/></interface>
    <serial type='pty'><log file='/var/log/libvirt/qemu/NAME.console'/></serial>
  </devices></domain>"""
LIMIT = """<target dev='limited0'/>
  <bandwidth><inbound average='100'/><outbound average='100'/></bandwidth></interface>"""
ARRIVED = "/sys/class/net/br0/statistics/rx_packets"


class Hypervisor(machine.Machine):
    def says(self, command, status=0):
        *lines, last = self.run(f"{command} && echo 0 || echo $?").splitlines()
        assert int(last) == status, "\n".join(lines)
        return "\n".join(lines)

    def hook_problems(self, program="tapwitness"):
        findings = json.loads(self.run(f"{program} doctor --json 2>/dev/null || true"))["findings"]
        return " ".join(row["text"] for row in findings
                        if row["check"] == "hook" and row["level"] in ("problem", "unknown"))

    def state_after_restart(self, name):
        """A change to the domain waits for the daemon to finish reconnecting to it."""
        self.run(f"systemctl restart libvirtd; virsh resume {name} || true")
        return self.run(f"virsh domstate {name}").strip()


@pytest.fixture(scope="module")
def booted(plain_build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hypervisor")
    for prefix in ("/usr", "/usr/local"):
        sh("make", "-C", ROOT, "install", f"BUILD={plain_build}", f"PREFIX={prefix}",
           "-o", "all", f"DESTDIR={folder / 'root'}")
    sh("tar", "-C", folder / "root", "-cf", folder / "files.tar", "usr")
    with contextlib.ExitStack() as cleanup:
        nowhere = cleanup.enter_context(contextlib.closing(network.Namespace()))
        with nowhere.entered():
            host = Hypervisor(plain_build / "hypervisor", folder, cleanup, [
                "-m", "1024", "-drive", f"file={folder / 'files.tar'},format=raw,if=virtio"])
        host.tell("cont")
        host.run("tar -C / --no-overwrite-dir -xf /dev/vda\n"
                 "systemd-sysusers tapwitness.conf; systemd-tmpfiles --create tapwitness.conf\n"
                 "rm -r /usr/local/lib/systemd; mv /usr/local/sbin/tapwitness /root\n"
                 "ip link add br0 up type bridge")
        host.put("/etc/tapwitness/tapwitness.conf",
                 "[record]\nring_size = 1MiB\nmin_free = 16MiB\n[guest sandbox]\n"
                 "[guest limited]\npolicy = limited.policy\n")
        host.put("/etc/tapwitness/limited.policy", "[egress]\ndhcp = 192.0.2.1\n")
        for name in ("sandbox", "bystander"):
            host.put(f"/root/{name}.xml", DOMAIN.replace("NAME", name))
            host.run(f"virsh define /root/{name}.xml")
        assert "libvirtd (enforce)" in host.run("cat /proc/$(pidof libvirtd)/attr/current")
        yield host


@pytest.fixture
def host(booted):
    booted.run(f"rm -rf /etc/libvirt/hooks/* {LOCAL}; mkdir /etc/libvirt/hooks/qemu.d\n"
               "for name in $(virsh list --name); do virsh destroy $name; done\n"
               "systemctl reset-failed")
    return booted


pytestmark = pytest.mark.xdist_group("hypervisor")


def test_a_link_kills_guests_and_doctor_says_so_first(host):
    host.run(f"virsh start bystander; ln -s /usr/share/tapwitness/hooks/libvirt {HOOK}")
    assert "next restart kills every running guest" in host.hook_problems()
    assert host.state_after_restart("bystander") == "shut off"
    assert "exit status 126" in host.says("virsh start sandbox", 1)


def test_the_installed_hook_records_a_guest_and_harms_none(host):
    host.run(f"virsh start bystander; ln -s /usr/share/tapwitness/hooks/libvirt {HOOK}")
    said = host.says("tapwitness hook install libvirt")
    assert "in place of a link" in said and "systemctl reload libvirtd" in said
    host.run("systemctl reload libvirtd")
    assert host.hook_problems() == "" and host.state_after_restart("bystander") == "running"

    host.run("virsh start sandbox")
    assert "enforce" in host.run("cat /proc/$(cat /run/libvirt/qemu/sandbox.pid)/attr/current")
    host.run("until grep -qs 'Configuring (net0' /var/log/libvirt/qemu/sandbox.console\n"
             "do sleep 0.5; done")
    assert host.state_after_restart("sandbox") == "running"
    assert host.run("virsh domstate bystander").strip() == "running"
    host.run("virsh destroy sandbox; tapwitness verify sandbox")
    manifest = json.loads(host.run("cat /var/lib/tapwitness/evidence/sandbox/*/manifest.json"))
    assert (manifest["completeness"], manifest["capture"]) == ("complete", "inline"), manifest
    assert "SeaBIOS" in host.run("cat /var/lib/tapwitness/evidence/sandbox/*/serial/0.log")
    assert manifest["interfaces"][0]["frames_from_guest"] > 0, manifest
    assert "tapwitness" not in host.run("dmesg | grep DENIED | grep -v hooks/ || true")


def test_libvirts_rate_limit_is_set_changed_and_lifted_beside_the_program(host):
    """On this kernel each change takes the program off the tap, and fails if it is back early."""
    def limits_once_frames_pass():
        host.run(f"""until tc filter show dev limited0 ingress | grep -q tapwitness &&
                tapwitness status limited --json | grep -q '"network_open": *true'
            do sleep 0.5; done
            before=$(cat {ARRIVED}); virsh reset limited
            until [ $(cat {ARRIVED}) -gt $before ]; do sleep 0.5; done""")
        return re.findall(r"police .* rate (\S+)", host.run("tc filter show dev limited0 ingress"))

    host.put("/root/limited.xml", DOMAIN.replace("NAME", "limited").replace("</interface>", LIMIT))
    host.run("tapwitness hook install libvirt; systemctl restart libvirtd\n"
             "virsh create /root/limited.xml")
    first = int(host.run(f"cat {ARRIVED}"))
    assert limits_once_frames_pass() == ["800Kbit"]
    # An inbound limit takes four more calls of tc, which under emulation can outlast our wait.
    host.run("virsh domiftune limited limited0 --inbound 0 --outbound 200")
    assert limits_once_frames_pass() == ["1600Kbit"]
    host.run("virsh domiftune limited limited0 --inbound 0 --outbound 0")
    assert limits_once_frames_pass() == []
    host.run("virsh destroy limited; tapwitness verify limited")
    manifest = json.loads(host.run("cat /var/lib/tapwitness/evidence/limited/*/manifest.json"))
    assert (manifest["completeness"], manifest["capture"]) == ("complete", "inline"), manifest
    arrived = int(host.run(f"cat {ARRIVED}")) - first
    assert manifest["interfaces"][0]["frames_from_guest"] >= arrived > 0
    assert set(manifest["policy"]["cut_causes"]) <= {"program_detached"}


def test_a_job_runs_as_libvirts_own_user_and_confined(host):
    """Its image is a boot sector that powers off, so the guest is silent."""
    sector = base64.b64encode(sandbox.boot_sector()[:512]).decode()
    host.run(f"""base64 -d <<<{sector} >/srv/golden.img; truncate -s 1M /srv/golden.img
        tapwitness hook install libvirt; systemctl reload libvirtd
        printf '%s\\n' '[job box]' hypervisor=libvirt accel=tcg memory=64MiB bridge=br0 \\
            image=/srv/golden.img image_sha256=$(sha256sum </srv/golden.img | cut -c -64) \\
            policy=limited.policy ip=dhcp >>/etc/tapwitness/tapwitness.conf""")
    summary = json.loads(host.says("tapwitness job run box /etc/hostname 2>/dev/null", 3))
    assert (summary["job"]["outcome"], summary["completeness"]) == ("silent", "complete"), summary
    assert host.run("cat /var/lib/tapwitness/evidence/box/*/serial/0.log") == "!"
    assert host.run("""{ virsh list --all --name; ip link; dmesg | grep DENIED; } |
        grep -E 'job|twj' || ls /var/lib/tapwitness/jobs/run""") == ""


def test_a_program_in_usr_local_is_refused_until_it_is_allowed(host):
    """The remedy is taken from the message, as an operator would."""
    host.run(f"cp /root/tapwitness {LOCAL}")
    refusal = host.says(f"{LOCAL} hook install libvirt", 1)
    assert host.run("find /etc/libvirt/hooks -type f") == ""
    host.run(f"cp /usr/local/share/tapwitness/hooks/libvirt {HOOK}; systemctl restart libvirtd")
    assert f"keeps libvirtd from running {LOCAL}" in host.hook_problems(LOCAL)
    assert "exit status 126" in host.says("virsh start sandbox", 1)

    _, rule, place, command, _ = refusal.split("'")
    local = place.split()[1]
    host.run(f"echo '{rule}' >>{local}; {command}")
    host.says(f"{LOCAL} hook install libvirt")
    assert host.hook_problems(LOCAL) == ""
    host.run("virsh start sandbox; tapwitness status sandbox")
    host.run(f"virsh destroy sandbox; : >{local}; {command}")


def test_the_modular_daemons_profile_is_asked_too(host):
    """Debian 12 has no virtqemud, so a profile of that name stands for it."""
    host.put("/root/profile", "profile virtqemud /usr/sbin/virtqemud {\n/usr/sbin/* PUx,\n}\n")
    host.run("cp /bin/true /usr/sbin/virtqemud; apparmor_parser -r /root/profile")
    assert "keep virtqemud from running " + HOOK in host.says("tapwitness hook install libvirt", 1)
    host.run("sed -i '1a /etc/libvirt/hooks/** rmix,' /root/profile\n"
             "apparmor_parser -r /root/profile")
    host.says("tapwitness hook install libvirt")
    host.run("apparmor_parser -R /root/profile; rm /usr/sbin/virtqemud")
