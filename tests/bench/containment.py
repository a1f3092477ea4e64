"""What the firewall and the hooks cost."""
import contextlib
import shutil
import subprocess
import time

import battery
import network
import packets
import proxmox
from measure import compare, flood, timed


def pinhole_address(number):
    return f"10.1.{number // 250}.{number % 250 + 1}"


def pinholes(tw):
    """A filter keeps the frames out of the ring, so that the rules are most of what is timed."""
    def per_packet(count, used):
        lines = "".join(f"allow = tcp {pinhole_address(i)}:443\n" for i in range(count))
        (tw.folder / "policy").write_text("[egress]\n" + lines)
        segment = packets.tcp(443, flags=packets.ACK)
        frames = [packets.ip(pinhole_address(i * count // used), segment) for i in range(used)]
        with contextlib.closing(network.Tap()) as tap:
            tw.start("--policy", tw.folder / "policy", "--filter", "arp", nic=battery.NIC)
            nanoseconds = flood(tw, tap, frames, 1000000).elapsed
        rules = tw.stop().manifest["policy"]["rules"]
        assert sum(rule["packets"] for rule in rules if rule["action"] == "allow") == 1000000
        return nanoseconds

    compare("Per packet, ten flows", "ns", 1.1,
            {"10,000 pinholes": lambda: per_packet(10000, 10),
             "10 pinholes": lambda: per_packet(10, 10)})
    compare("Per packet, a flow through every pinhole", "ns", None,
            {"10,000 pinholes": lambda: per_packet(10000, 10000),
             "10 pinholes": lambda: per_packet(10, 10)})


def hooks(tw):
    node = proxmox.Node(tw)
    node.configure(proxmox.VM.replace("serial0: socket\n", ""),
                   "policy = policy\nring_size = 64MiB")
    (tw.folder / "policy").write_text(battery.POLICY)
    rules = tw.folder / "rules.nft"
    rules.write_text(tw("firewall", "render", "830", "--interface",
                        battery.NIC.replace("tap0", "peer0")).stdout)
    peer = network.Tap("peer0")

    def hook(phase):
        return timed(lambda: tw("hook", "proxmox", "830", phase))

    def pre_start():
        milliseconds = hook("pre-start")
        hook("post-stop")
        return milliseconds

    def glue(*flags):
        def arm():
            network.sh("nft", "-f", rules)
            tw.children.append(subprocess.Popen(
                ["tcpdump", *flags, "-i", peer.name, "-w", "-"], stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE, text=True))
            assert "listening" in tw.children[-1].stderr.readline()
        milliseconds = timed(arm)
        tw.children[-1].terminate()
        tw.children[-1].wait()
        network.sh("nft", "flush", "ruleset")
        return milliseconds

    def post_stop(size, quiet):
        frames = [network.frame(i, 1514, noise=True) for i in range(8000)]
        hook("pre-start")
        with contextlib.closing(network.Tap("tap830i0", up=False)) as tap:
            network.wait_until(lambda: tw.status("830")["policy"]["network_open"])
            tap.set_up()
            flood(tw, tap, frames, size // 1514)
            time.sleep(quiet)
        milliseconds = hook("post-stop")
        bundle = node.bundles()[-1]
        assert (bundle.nic["frames_from_guest"] + bundle.nic["frames_held"]["from_guest"]
                == size // 1514)
        shutil.rmtree(bundle.path)
        return milliseconds

    compare("Arming, both with a 64 MiB ring", "ms", 1,
            {"pre-start": pre_start, "nft and tcpdump": lambda: glue("-B", "65536")})
    compare("Arming, tcpdump with its default 2 MiB", "ms", None,
            {"pre-start": pre_start, "nft and tcpdump": glue})
    for title, quiet in [("post-stop, with the guest quiet for its last 3 s", 3),
                         ("post-stop, straight out of a flood", 0)]:
        compare(title, "ms", 2, {"after 1 GiB": lambda: post_stop(1 << 30, quiet),
                                 "after 1 MiB": lambda: post_stop(1 << 20, quiet)})
