"""The Proxmox hook, under a driver that follows the documented order. No Proxmox is involved."""
import datetime
import os
import socket
import subprocess
import time

import pytest

import battery
import network
import proxmox
import qemu
from battery import FORGE, POLICY, WEB
from network import GUEST_MAC, OTHER_MAC, sh, wait_until
from packets import GUEST, ip, tcp

ALLOWED, DENIED = ip(WEB, tcp(443)), ip(FORGE, tcp(22))
QUIET_VM = proxmox.VM.replace("serial0: socket\n", "")


@pytest.fixture
def node(tw, folder):
    (folder / "vm.policy").write_text(POLICY)
    return proxmox.Node(tw)


@pytest.fixture
def bridge(cleanup):
    wire = battery.Wire()
    cleanup.callback(wire.close)
    return wire


@pytest.fixture
def boot(node, bridge, make_tap):
    """Starts a stand-in for QEMU under the VM's lock, and returns a function that ends it."""
    def start(hook=True, link="tap830i0"):
        with node.locked():
            if hook:
                node.hook("pre-start")
            process = node.launch(["sleep", "600"])
            tap = make_tap(link, up=False)
            wait_until(lambda: node.tw.status("830")["policy"]["network_open"])
            tap.set_up()
            bridge.plug(tap)

        def end():
            tap.close()
            process.kill()
            process.wait()
        return end
    return start


def assert_clean(tw):
    assert sh("nft", "list", "ruleset") == "" and not list((tw.state / "run").iterdir())


@pytest.mark.parametrize("machine", ["q35", "microvm"])
def test_a_real_guest_from_pre_start_to_post_stop(tw, node, guest_image, folder, machine):
    network.ip("link add br0 up type bridge", "address add 198.51.100.1/24 dev br0",
               "address add 198.51.100.3/24 dev br0")
    (folder / "vm.policy").write_text("[egress]\nrouter = 198.51.100.3\nallow = icmp 198.51.100.1")
    text = proxmox.VM if machine == "q35" else "machine: microvm\n" + QUIET_VM
    node.configure(text.replace(GUEST, "198.51.100.2"), "policy = vm.policy")
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(node.serial))
    job = "for a in 1 3; do ping -c 1 -W 2 198.51.100.$a >/dev/null; echo ping $a: $?; done"
    with node.locked():
        node.hook("pre-start")
        vm = node.launch(qemu.command(guest_image, folder, job, machine, "tap830i0", node.serial,
                                      plug='ip link set "$1" master br0'))
        tw.wait_for_link(name="830")
        if machine == "q35":
            node.hook("post-start")
    assert vm.wait(100) == 0
    with node.locked():
        node.hook("post-stop")
    [bundle] = node.bundles()
    console = bundle.check().serial()
    assert b"Linux version" in console and b"ping 1: 0" in console and b"ping 3: 1" in console
    assert [(n["name"], n["mac"], n["ips"]) for n in bundle.manifest["interfaces"]] == [
        ("tap830i0", GUEST_MAC, ["198.51.100.2"])]
    assert len(bundle.manifest["serial"]) == 1
    assert_clean(tw)


def test_the_definition_is_kept_without_secrets_and_channels_are_named(tw, node, boot):
    arguments = "args: -device vhost-vsock-pci -object secret,id=s,data=hunter2\n"
    node.configure(arguments + QUIET_VM, "")
    boot()()
    node.hook("post-stop")
    [bundle] = node.bundles()
    assert not any(b"hunter2" in p.read_bytes() for p in tw.state.rglob("*") if p.is_file())
    saved = (bundle.check().path / "guest.conf").read_text()
    assert "cipassword: (removed)" in saved and "ciuser: analyst" in saved and "net1" not in saved
    assert {channel["kind"] for channel in bundle.manifest["guest"]["channels"]} == {
        "guest_agent", "shared_folder", "vsock", "custom_arguments"}


def test_a_guest_with_no_section_is_isolated(tw, node, boot, bridge):
    node.configure(QUIET_VM)
    tw.config.write_text(tw.config.read_text().replace("[record]", "[record]\npolicy = none"))
    assert "no [guest] section" in node.hook("pre-start") and "isolated" in tw("status").stdout
    boot(hook=False)
    assert not bridge.passes(ALLOWED)


@pytest.mark.parametrize("nic, mac", [
    (f"bridge=br0,model=e1000e,macaddr={OTHER_MAC}", OTHER_MAC), ("virtio,bridge=br0", None),
    (f",rtl8139={OTHER_MAC},,bridge=br0,link_down=1", OTHER_MAC)])
def test_every_way_to_write_a_nic(tw, node, nic, mac):
    node.configure(f"net3: virtio={GUEST_MAC},bridge=br0\nnonsense\nnet3: {nic}\r\n"
                   "ipconfig3: ip=dhcp,ip6=fd00:101::83/64\n", "")
    node.hook("pre-start")
    [found] = tw.status("830")["interfaces"]
    assert (found["name"], found["mac"], found["ips"]) == ("tap830i3", mac, ["fd00:101::83"])


def test_the_sections_address_beats_cloud_init(tw, node):
    node.configure(QUIET_VM, "ip = 192.168.101.99")
    node.hook("pre-start")
    assert tw.status("830")["interfaces"][0]["ips"] == ["192.168.101.99"]


def test_vetoes(tw, node):
    assert "no 830.conf" in node.hook("pre-start", status=1)
    node.configure(f"net0: virtio={GUEST_MAC}\n", "")
    assert "net0 will never have a tap" in node.hook("pre-start", status=1)
    node.configure(QUIET_VM, "policy = missing.policy")
    assert "missing.policy" in node.hook("pre-start", status=2)
    node.configure(QUIET_VM, "netns = jail")
    assert "netns" in node.hook("pre-start", status=2)
    node.configure(QUIET_VM, "polcy = vm.policy")
    assert "polcy" in node.hook("pre-start", status=2)
    assert sh("nft", "list", "ruleset") == "" and node.bundles() == []


def test_a_migration_target_reads_the_source_nodes_copy(tw, node):
    node.configure(QUIET_VM, "", node="there")
    node.hook("pre-start", status=1)
    node.hook("pre-start", migrated_from="there")
    node.hook("post-stop")  # The migration is abandoned.
    node.bundles()[0].check("failed")
    assert_clean(tw)


def test_every_phase_may_repeat_or_come_alone(tw, node, boot, bridge):
    node.configure(QUIET_VM, "policy = vm.policy")
    for phase in ("post-stop", "pre-stop", "post-start", "pre-start", "pre-start"):
        node.hook(phase)
    end = boot()
    for phase in ("pre-start", "post-start", "post-start", "pre-stop", "pre-stop", "post-stop"):
        node.hook(phase)
        assert bridge.passes(ALLOWED), phase
    end()
    tw.config.write_text(tw.config.read_text() + "broken")
    for phase in ("post-stop", "post-stop"):
        node.hook(phase)
    [bundle] = node.bundles()
    bundle.check()
    assert_clean(tw)


@pytest.mark.parametrize("with_post_stop", [True, False])
def test_stop_roll_back_and_start_at_once_gives_two_bundles(tw, node, boot, bridge, with_post_stop):
    node.configure(QUIET_VM, "policy = vm.policy\ngrace = 1h")
    for number in (1, 2):
        end = boot()
        bridge.tap.send([number])
        end()
        if with_post_stop or number == 2:
            with node.locked():
                node.hook("post-stop")
    assert [bundle.check().numbers() for bundle in node.bundles()] == [[1], [2]]
    assert_clean(tw)


def test_a_crash_or_migration_with_no_hook_still_seals(tw, node, boot):
    node.configure(QUIET_VM, "policy = vm.policy\ngrace = 100ms")
    boot()()
    assert node.supervisor.ended(30)
    assert node.bundles()[0].check().manifest["end_reason"] == "interface_gone"
    assert_clean(tw)


def test_a_failed_start_still_seals(tw, node):
    node.configure(QUIET_VM, "wait = 100ms")
    node.launch(["sleep", "600"])  # A stranger that has the number in a stale pid file.
    os.utime(node.run_dir / "830.pid", (0, time.time() - 3600))
    with node.locked():
        node.hook("pre-start")
    assert node.supervisor.ended(30)
    node.bundles()[0].check("failed")
    assert_clean(tw)


def test_a_start_slower_than_wait_is_still_contained(tw, node, bridge, make_tap):
    node.configure(QUIET_VM, "policy = vm.policy\nwait = 100ms")
    with node.locked():
        node.hook("pre-start")
        assert not node.supervisor.ended(1)
        bridge.plug(make_tap("tap830i0"))
    wait_until(lambda: bridge.passes(ALLOWED))
    assert not bridge.passes(DENIED)


def test_a_hot_plugged_nic_is_closed_until_the_guest_has_stopped(tw, node, boot, bridge, make_tap):
    node.configure(QUIET_VM, "policy = vm.policy\ngrace = 0")
    end = boot()
    first = bridge.tap
    bridge.plug(make_tap("tap8300i1"))
    assert bridge.passes(ALLOWED)  # Another guest's.
    bridge.plug(second := make_tap("tap830i1"))
    assert not bridge.passes(ALLOWED)
    sh("nft", "-c", "-f", "-",
       input=(node.bundles()[0].path / "ruleset.nft").read_text().replace("tapwitness_", "copy_"))
    first.close()
    second.close()
    assert not node.supervisor.ended(1)
    assert tw.stop("gaps", name="830").causes() == {"link_not_recorded"}
    tw("cleanup")
    bridge.plug(third := make_tap("tap830i31"))
    assert not bridge.passes(ALLOWED)
    third.close()
    end()
    tw("cleanup")
    assert_clean(tw)


def test_a_container_that_reboots_itself_is_never_open(tw, node, bridge, make_tap):
    node.configure(proxmox.CONTAINER, "policy = vm.policy\ngrace = 1s", kind="lxc")
    node.hook("pre-start")
    for number in (1, 2):
        with node.supervisor.frozen():
            bridge.plug(tap := make_tap("veth830i0"))
            assert not bridge.passes(ALLOWED)
        wait_until(lambda: bridge.passes(ALLOWED))
        assert "is running" in node.hook("post-stop") and not bridge.passes(DENIED)
        tap.send([number])
        tap.close()
        if number == 1:
            time.sleep(2.5)  # Longer than a VM's grace.
    node.hook("post-stop")
    [bundle] = node.bundles()
    assert bundle.check().numbers() == [1, 2] and bundle.nic["ips"] == [GUEST]
    assert bundle.nic["frames_held"]["from_guest"] >= 2
    assert [c["device"] for c in bundle.manifest["guest"]["channels"]] == ["mp0", "lxc.mount.entry"]
    assert (bundle.path / "guest.conf").read_text().count("lxc.mount.entry") == 2
    assert_clean(tw)


def test_a_container_whose_run_ends_in_mid_reboot_comes_back_closed(tw, node, bridge, make_tap):
    node.configure(proxmox.CONTAINER, "policy = vm.policy", kind="lxc")
    node.hook("pre-start")
    tap = make_tap("veth830i0")
    tw.wait_for_link(name="830")
    tap.close()
    tw.stop(name="830")
    tw("cleanup")
    bridge.plug(tap := make_tap("veth830i0"))
    assert not bridge.passes(ALLOWED)
    tap.close()
    node.hook("post-stop")
    assert_clean(tw)


def test_the_deadline_cuts_and_runs_its_command_which_may_call_the_hook(tw, node, boot, bridge,
                                                                        folder):
    stop = folder / "qm"
    stop.write_text(f'#!/bin/sh\nprintf "%s|" "$@" > {folder}/asked\n'
                    f'until [ -e {folder}/dead ]; do sleep 0.05; done\n'
                    f'{" ".join(tw.argv())} hook proxmox "$2" post-stop && touch {folder}/done\n')
    stop.chmod(0o755)
    node.configure(QUIET_VM, f"policy = vm.policy\ntimeout = 2s\n"
                             f"on_deadline = {stop} stop {{name}} '$(id); two words'")
    end = boot()
    assert node.supervisor.ended(30)
    assert node.bundles()[0].check().manifest["end_reason"] == "deadline"
    assert "DOWN" in network.ip("link show tap830i0")
    end()
    (folder / "dead").touch()
    wait_until((folder / "done").exists)
    assert (folder / "asked").read_text() == "stop|830|$(id); two words|"
    assert_clean(tw)


BACKUP = "lock: backup\n"


def paused_qemu(node, guest_image, folder, job):
    """As vzdump starts a stopped VM. Returns its process, and a function that resumes it."""
    network.ip("link add br0 up type bridge", "address add 198.51.100.1/24 dev br0",
               "address add 198.51.100.3/24 dev br0")
    (folder / "vm.policy").write_text("[egress]\nrouter = 198.51.100.3\nallow = icmp 198.51.100.1")
    with node.locked():
        node.hook("pre-start")
        vm = node.launch([*qemu.command(guest_image, folder, job, "q35", "tap830i0", node.serial,
                                        plug='ip link set "$1" master br0'),
                          "-S", "-monitor", f"unix:{folder}/monitor,server=on,wait=off"])
        node.tw.wait_for_link(name="830")
        node.hook("post-start")

    def resume():
        with socket.socket(socket.AF_UNIX) as monitor:
            wait_until(lambda: monitor.connect_ex(str(folder / "monitor")) == 0)
            monitor.sendall(b"cont\n")
            node.tw.wait_for_serial(b"Linux version", name="830", seconds=100)
    return vm, resume


def test_the_backup_of_a_stopped_vm_leaves_no_bundle(tw, node, guest_image, folder):
    node.configure(BACKUP + proxmox.VM, "policy = vm.policy\ntimeout = 200ms\nrollover = 1s\n"
                                        f"on_deadline = touch {folder}/stopped")
    vm, _ = paused_qemu(node, guest_image, folder, "")
    assert not node.supervisor.ended(2) and tw.status("830")["state"] == "armed"
    with node.locked():
        node.hook("pre-stop")
        vm.terminate()
        vm.wait()
        node.hook("post-stop")
    assert tw.json("list")["bundles"] == [] and not list((tw.state / "evidence").iterdir())
    assert not (folder / "stopped").exists()
    assert "discarded" in (tw.state / "ledger/ledger.jsonl").read_text() and tw.json("audit")["ok"]
    assert_clean(tw)


def test_a_guest_resumed_from_a_backup_is_contained_and_recorded(tw, node, guest_image, folder):
    node.configure(BACKUP + proxmox.VM.replace(GUEST, "198.51.100.2"), "policy = vm.policy")
    job = "for a in 1 3; do ping -c 1 -W 2 198.51.100.$a >/dev/null; echo ping $a: $?; done"
    vm, resume = paused_qemu(node, guest_image, folder, job)
    resume()
    assert vm.wait(100) == 0
    node.hook("post-stop")
    [bundle] = node.bundles()
    assert b"ping 1: 0" in bundle.check().serial() and b"ping 3: 1" in bundle.serial()
    assert len(bundle.fields("ip.dst", where="icmp.type == 8")) == 2
    assert len(bundle.events("guest_resumed")) == 1


@pytest.mark.parametrize("sign", ["a frame", "the lock goes"])
def test_the_deadline_of_a_backup_start_counts_from_its_resuming(tw, node, boot, bridge, sign):
    node.configure(BACKUP + QUIET_VM, "policy = vm.policy\ntimeout = 500ms")
    boot()
    assert not node.supervisor.ended(1)
    if sign == "a frame":
        assert bridge.passes(ALLOWED)
    else:
        node.rewrite(BACKUP, "")
    assert node.supervisor.ended(30)
    [bundle] = node.bundles()
    times = [datetime.datetime.fromisoformat(bundle.events(kind)[0]["time"])
             for kind in ("guest_resumed", "ending")]
    assert bundle.check().manifest["end_reason"] == "deadline"
    assert times[1] - times[0] > datetime.timedelta(seconds=0.45)


def test_a_backup_start_that_fails_leaves_nothing_and_hides_no_failure(tw, node, boot):
    node.configure(QUIET_VM, "")
    boot()()
    node.hook("post-stop")
    node.configure(QUIET_VM, "policy = missing.policy")
    node.hook("pre-start", status=2)
    node.configure(BACKUP + proxmox.VM, "wait = 100ms")
    with node.locked():
        node.hook("pre-start")
    assert node.supervisor.ended(30) and len(node.bundles()) == 1
    assert "the last start of 830 failed" in tw("stop", "830", status=1).stderr


def test_a_paused_guest_whose_run_is_stopped_has_a_bundle_and_stays_closed(tw, node, boot, bridge):
    node.configure(BACKUP + QUIET_VM, "policy = vm.policy")
    boot()
    tw.stop(name="830")
    assert "DOWN" in network.ip("link show tap830i0")


def test_the_backup_of_a_template_leaves_nothing_and_is_never_vetoed(tw, node):
    node.configure(f"template: 1\n{BACKUP}net1: virtio={OTHER_MAC}\n" + proxmox.VM,
                   "policy = missing.policy")
    for phase in ("pre-start", "post-start", "pre-stop", "post-stop"):
        assert node.hook(phase, arms=False) == ""
    assert not tw.state.exists()


NAT = f"net2: virtio={OTHER_MAC}\n"


def test_a_hot_plugged_nic_with_no_bridge_is_a_gap_in_every_bundle(tw, node, boot):
    node.configure(QUIET_VM, "policy = vm.policy\nrollover = 1s")
    end = boot()
    node.rewrite("cores:", NAT + "usb0: host=1-2\ncores:")
    wait_until(lambda: tw.status("830")["gaps"])
    first = len(node.bundles())
    wait_until(lambda: len(node.bundles()) >= first + 2)
    end()
    node.hook("post-stop")
    for bundle in node.bundles()[first:]:
        gaps = bundle.check("gaps").manifest["gaps"]
        assert [(gap["cause"], gap["source"]) for gap in gaps] == [("nic_without_tap", "net2")]
        assert bundle.manifest["guest"]["channels"][2:] == [
            {"kind": "nic_without_tap", "device": "net2"},
            {"kind": "host_device", "device": "usb0"}]
    assert tw.json("report", "830", status=None)["verdict"] != "no red flags"


@pytest.mark.parametrize("old, new", [("cores:", NAT + "cores:"), ("bridge=br0,fire", "fire")])
def test_a_nic_with_no_bridge_is_noticed_at_the_last_moment(tw, node, boot, old, new):
    node.configure(QUIET_VM, "policy = vm.policy")
    end = boot()
    node.rewrite("cores:", "usb0: host=1-2\ncores:")
    wait_until(lambda: node.bundles()[0].events("channel_added"))
    with node.supervisor.frozen():
        node.rewrite(old, new)
        end()
    node.hook("post-stop")
    assert node.bundles()[0].check("gaps").causes() == {"nic_without_tap"}


def test_a_pending_nic_that_is_applied_at_the_stop_is_no_gap(tw, node, boot):
    node.configure(QUIET_VM.replace("[PENDING]\n", "[PENDING]\n" + NAT), "policy = vm.policy")
    end = boot()
    node.rewrite("cores: 2", "usb0: host=1-2\ncores: 4")
    wait_until(lambda: node.bundles()[0].events("channel_added"))
    with node.supervisor.frozen():
        end()
        node.rewrite("cores:", NAT + "cores:")
    node.hook("post-stop")
    node.bundles()[0].check("complete")


def test_a_guest_at_its_share_can_still_be_backed_up(tw, node):
    (tw.state / "evidence/830").mkdir(parents=True)
    (tw.state / "evidence/830/earlier").write_bytes(bytes(1 << 20))
    node.configure(QUIET_VM, "max_disk = 1MiB")
    assert "raise max_disk" in node.hook("pre-start", status=1)
    node.configure(BACKUP + QUIET_VM, "max_disk = 1MiB")
    node.hook("pre-start")


def test_a_nic_is_noticed_after_the_clock_was_set_forward(tw, node, bridge, make_tap):
    """A real QEMU's pid file then seems older than its process, as a stale one would."""
    node.configure(QUIET_VM, "")
    pid_file = node.run_dir / "830.pid"
    with node.locked():
        node.hook("pre-start")
        tw.children.append(subprocess.Popen(
            ["qemu-system-x86_64", "-M", "none", "-display", "none", "-pidfile", pid_file]))
        wait_until(lambda: pid_file.exists() and pid_file.read_text())
        os.utime(pid_file, (0, time.time() - 3600))
        make_tap("tap830i0")
    node.rewrite("cores:", NAT + "cores:")
    assert wait_until(lambda: tw.status("830")["gaps"])[0]["cause"] == "nic_without_tap"


@pytest.mark.once
def test_a_definition_that_stays_out_of_reach_is_a_gap(tw, node, boot):
    node.configure(QUIET_VM, "policy = vm.policy")
    end = boot()
    (node.root / "qemu-server/830.conf").unlink()
    assert not node.supervisor.ended(11.5)
    end()
    tw("stop", "830", status=3)
    assert node.bundles()[0].causes() == {"link_events_lost"}


def test_tags_become_labels_and_cannot_replace_the_operators(tw, node, boot):
    tags = "prod;tw.job.4711;tw.url.a.example;tw.host.forged;tw._odd.1;192.168.1.5"
    node.configure(f"tags: {tags}\n{QUIET_VM}", "policy = vm.policy\nlabel = host=pve1")
    end = boot()
    assert tw.status("830")["labels"] == {"host": "pve1", "tags": tags, "job": "4711",
                                          "url": "a.example"}
    node.rewrite(tags, "tw.job.4712")
    wait_until(lambda: tw.status("830")["labels"].get("job") == "4712")
    end()
    node.rewrite("tw.job.4712", "tw.job.snapshot")
    node.hook("post-stop")
    assert node.bundles()[0].manifest["labels"] == {"host": "pve1", "tags": "tw.job.4712",
                                                    "job": "4712"}
