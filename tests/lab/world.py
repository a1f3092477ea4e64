"""A guest namespace behind tap0, and beyond the bridge a namespace that plays everyone else."""
import contextlib
import http.server
import ssl
import subprocess
import threading

import network
from battery import ADMIN, FORGE, NEIGHBOUR, RESOLVER, WEB, WEB6
from network import GUEST_MAC, ROUTER_MAC, sh, wait_until
from packets import GUEST, GUEST6, ROUTER, ROUTER6

OTHER_WEB = "203.0.113.81"
GATEWAY = "198.18.0.1"
NAMES = {"example": WEB, "other.example": OTHER_WEB, "lan.example": FORGE}


class Site(http.server.BaseHTTPRequestHandler):
    """/N answers with N bytes."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        if self.headers.get("Transfer-Encoding"):
            self.rfile.readline()
        self.server.requests.append((self.command, self.path, self.headers, body))
        size = self.path.split("/")[-1]
        text = bytes(int(size)) if size.isdigit() else b"hello"
        self.send_response(200)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else text)

    do_GET = do_HEAD = do_POST = do_PUT = serve


class Server(http.server.ThreadingHTTPServer):
    address_family = network.socket.AF_INET6
    request_queue_size = 128

    def server_bind(self):
        self.socket.bind(self.server_address)

    def handle_error(self, *_):
        pass


class Internet:
    def __init__(self, folder, namespace, cleanup):
        self.folder, self.namespace, self.cleanup = folder, namespace, cleanup
        self.far = namespace()
        self.requests = []
        network.ip("link add br0 up type bridge mcast_snooping 0",
                   f"link add uplink up master br0 type veth peer name eth0 address {ROUTER_MAC} "
                   f"netns {self.far.path}")
        with self.far.entered():
            network.sysctl("net/ipv6/conf/eth0/disable_ipv6", 0)
            network.sysctl("net/ipv6/conf/lo/disable_ipv6", 0)
            network.ip(f"address add {ROUTER}/24 dev eth0", "link set eth0 up",
                       f"address add {ROUTER6}/64 dev eth0 nodad",
                       *(f"address add {address} dev eth0" for address in (
                           WEB, OTHER_WEB, RESOLVER, FORGE, ADMIN, NEIGHBOUR, f"{WEB6} nodad")))

    def guest(self, link="tap0", mac=GUEST_MAC, address=GUEST):
        """Plugged in but silent, until boot() is called."""
        guest = self.namespace()
        network.ip(f"link add {link} up master br0 type veth peer name eth0 address {mac} "
                   f"netns {guest.path}")
        return Guest(guest, address, self.folder)

    def cut_off(self):
        """The bridge loses its uplink and gets the gateway's address. Only the host has a route."""
        network.ip("link set lo up", "link set uplink nomaster",
                   "address add 192.168.101.2/24 dev uplink", f"route add default via {ROUTER}",
                   f"address add {GATEWAY}/24 dev br0")

    def serve(self, port, tls=False, site=Site):
        with self.far.entered():
            server = Server(("::", port), site)
        server.requests = self.requests
        if tls:
            files = self.folder / "site.pem", self.folder / "site.key"
            sh("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
               "-nodes", "-subj", "/CN=lab", "-out", files[0], "-keyout", files[1], "-addext",
               "subjectAltName=DNS:read.example,DNS:*.read.example,DNS:*.other.example")
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*files)
            server.socket = context.wrap_socket(server.socket, server_side=True,
                                                do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        self.cleanup.callback(server.server_close)
        self.cleanup.callback(server.shutdown)

    def resolve(self, *options):
        """dnsmasq, which knows only the lab's names. Returns its log."""
        log = self.folder / "dnsmasq.log"
        with self.far.entered():
            process = subprocess.Popen([
                "dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--no-resolv",
                "--no-hosts", "--pid-file=", "--user=root", "--log-queries", "--local=/example/",
                f"--log-facility={log}", *options,
                *(f"--address=/{name}/{address}" for name, address in NAMES.items())])
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        wait_until(lambda: log.exists() and "started" in log.read_text())
        return log


class Guest:
    def __init__(self, namespace, address, folder):
        self.namespace, self.address = namespace, address
        self.resolv_conf = folder / f"resolv-{address}.conf"

    def boot(self, ipv6=False, resolver=RESOLVER, router=ROUTER):
        self.resolv_conf.write_text(f"nameserver {resolver}\noptions attempts:1 timeout:2\n")
        with self.namespace.entered():
            network.sysctl("net/ipv6/conf/eth0/accept_dad", 0)
            network.sysctl("net/ipv6/conf/eth0/disable_ipv6", int(not ipv6))
            network.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up",
                       f"route add default via {router}",
                       *([f"address add {GUEST6}/64 dev eth0", f"route add ::/0 via {ROUTER6}"]
                         * ipv6))
        return self

    def argv(self, *argv):
        return ["nsenter", f"--net={self.namespace.path}", "unshare", "--mount", "sh", "-c",
                'mount --bind "$0" /etc/resolv.conf && exec env -i PATH="$PATH" "$@"',
                str(self.resolv_conf), *map(str, argv)]

    def run(self, *argv, status=0, **options):
        result = subprocess.run(self.argv(*argv), capture_output=True, text=True, timeout=120,
                                **options)
        assert status in (None, result.returncode), f"{argv}: {result.stdout}{result.stderr}"
        return result

    def curl(self, *args, status=0):
        return self.run("curl", "-sSk", "--max-time", "30", *args, status=status).stdout

    def knock(self, address, port):
        """Sends a SYN, and does not wait."""
        with self.namespace.entered(), network.socket.socket() as probe, \
                contextlib.suppress(BlockingIOError):
            probe.setblocking(False)
            probe.connect((address, port))
