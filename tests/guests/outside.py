"""Everything beyond the tap: the host's bridge with DHCP and DNS, a LAN, and an internet.

The LAN and the internet share one namespace, which has no route out. The host has no default
route either, so a packet for anywhere but the lab goes nowhere.
"""
import contextlib
import pathlib
import random
import socketserver
import struct
import subprocess
import threading
import time

import addresses as at
import network
import sites
from network import GUEST_MAC, ROUTER_MAC, sh, wait_until

NTP_EPOCH = 2208988800


class Clock(socketserver.BaseRequestHandler):
    def handle(self):
        question, wire = self.request
        now = struct.pack("!Q", int((time.time() + NTP_EPOCH) * 2 ** 32))
        head = struct.pack("!BBbbII4s", 0x24, 1, 6, -20, 0, 0, b"GPS")
        wire.sendto(head + now + question[40:48] + now + now, self.client_address)


class Operator(socketserver.StreamRequestHandler):
    """The far end of the sample's shell."""

    def handle(self):
        for command in (b"id", b"uname -a", b"hostname"):
            self.wfile.write(command + b"\n")
            self.server.heard.append(self.rfile.readline())
        self.wfile.write(b"exit\n")
        self.rfile.read()


class FarSide:
    """The LAN and the internet with no server yet, joined to the current namespace."""

    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.far = cleanup.enter_context(contextlib.closing(network.Namespace()))
        network.ip(f"link add uplink up type veth peer name eth0 netns {self.far.path}",
                   f"address add {at.HOST}/24 dev uplink",
                   *(f"route add {public} via {at.LAN_ROUTER}" for public in at.PUBLIC_RANGES))
        with self.far.entered():
            network.ip("link set eth0 up",
                       *(f"address add {address}/24 dev eth0"
                         for address in (at.LAN_ROUTER, at.ADMIN, at.FORGE, at.RESOLVER)),
                       *(f"route add local {public} dev lo" for public in at.PUBLIC_RANGES))

    def serve(self, server):
        threading.Thread(target=server.serve_forever, args=(0.1,)).start()
        self.cleanup.callback(server.server_close)
        self.cleanup.callback(server.shutdown)
        return server

    def daemon(self, argv, log, greeting):
        with log.open("w") as errors:
            process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=errors, stderr=errors)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        wait_until(lambda: greeting in log.read_text() or process.poll() is not None, argv[0])
        assert process.poll() is None, log.read_text()

    def dnsmasq(self, name, *options):
        self.daemon(["dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--no-resolv",
                     "--no-hosts", "--pid-file=", "--user=root", "--log-facility=-", *options],
                    self.folder / f"{name}.log", "started")


class Outside(FarSide):
    """Made inside the host's namespace. With no lease, the bridge has no DHCP and no DNS."""

    def __init__(self, folder, image, cleanup, lease=at.GUEST):
        super().__init__(folder, cleanup)
        self.sites = sites.Sites(folder / "sites")
        self.shell_output = []
        self.key = folder / "sites/key"
        sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", self.key)
        self.wire()
        if lease:
            self.serve_leases(lease)
        with self.far.entered():
            self.serve_names()
            self.serve_git_over_ssh(image)
            self.serve(self.sites.server(80))
            self.serve(self.sites.server(443))
            self.serve(socketserver.TCPServer(("", 4444), Operator)).heard = self.shell_output

    def wire(self):
        network.sysctl("net/ipv4/ip_forward", 1)
        # The second port keeps the bridge's carrier up while the tap is down between two runs.
        network.ip(f"link add virbr0 address {ROUTER_MAC} up type bridge mcast_snooping 0",
                   "link add spare up master virbr0 type veth peer name spare-end",
                   "link set spare-end up", f"address add {at.BRIDGE}/24 dev virbr0")
        with self.far.entered():
            network.ip(f"route add 192.168.122.0/24 via {at.HOST}")

    def serve_leases(self, lease):
        self.dnsmasq("libvirt", "--interface=virbr0", "--bind-dynamic", f"--server={at.RESOLVER}",
                     "--dhcp-range=192.168.122.2,192.168.122.254", "--dhcp-no-override",
                     "--dhcp-authoritative", f"--dhcp-host={GUEST_MAC},{lease}", "--expand-hosts",
                     f"--domain={at.SEARCH_DOMAIN}", f"--dhcp-leasefile={self.folder}/leases")

    def packets_received(self):
        """By everything beyond the host. ARP does not count."""
        with self.far.entered():
            lines = pathlib.Path("/proc/thread-self/net/snmp").read_text().splitlines()
        return int(dict(zip(lines[0].split(), lines[1].split()))["InReceives"])

    def serve_names(self):
        # As in the real pool, no two runs get the same time servers.
        pool = [f"192.0.2.{number}" for number in random.sample(range(1, 255), 8)]
        for address in pool:
            self.serve(socketserver.UDPServer((address, 123), Clock))
        records = [*at.NAMES.items(), *((f"{index % 4}.debian.pool.ntp.org", address)
                                        for index, address in enumerate(pool))]
        self.dnsmasq("resolver", "--local=/#/", "--local-ttl=300", "--bind-interfaces",
                     f"--listen-address={at.RESOLVER}",
                     *(f"--host-record={name},{address}" for name, address in records),
                     f"--address=/{at.TUNNEL_ZONE}/{at.TUNNEL_SERVER}")

    def serve_git_over_ssh(self, image):
        """With the guest's own sshd, since installing the package would start one on the host."""
        (self.folder / "sites/sshd_config").write_text(
            "HostKey /srv/key\nAuthorizedKeysFile /srv/key.pub\nStrictModes no\nPidFile none\n"
            "AddressFamily inet\n")
        script = ('mount --bind "$1" "$0/srv"; mount --bind /dev "$0/dev";'
                  'mount -t tmpfs run "$0/run"; mkdir "$0/run/sshd";'
                  'exec chroot "$0" /usr/sbin/sshd -D -e -f /srv/sshd_config')
        self.daemon(["unshare", "--mount", "sh", "-ec", script, image / "root",
                     self.folder / "sites"], self.folder / "sshd.log", "listening")

    def ssh_argv(self, command):
        return ["ssh", "-F", "none", "-b", at.ADMIN, "-i", self.key, "-o", "BatchMode=yes",
                "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
                "-o", "IdentityAgent=none", f"root@{at.GUEST}", command]

    def ssh_in(self, command):
        with self.far.entered():
            return sh(*self.ssh_argv(command), stdin=subprocess.DEVNULL)

    def stay_logged_in(self):
        """Leaves a session open, in which the guest keeps talking."""
        with self.far.entered():
            self.daemon(self.ssh_argv("while sleep 0.5; do echo tick >&2; done"),
                        self.folder / "ssh.log", "tick")
