"""Guests on a bridge with no uplink, whose only way out is their gateway."""
import contextlib
import json
import pathlib
import socket
import socketserver
import threading

import jsonschema

from battery import RESOLVER
from network import GUEST_MAC, wait_until
from world import GATEWAY, Guest

SCHEMA = pathlib.Path(__file__).resolve().parents[2] / "docs/report.schema.json"
PROXY = f"http://{GATEWAY}:3128"
LISTS = "read = .read.example lan.example\nwrite = .other.example post.read.example\n"


def policy(settings="", egress="", lists=LISTS):
    return (f"[egress]\nmode = controlled\n{egress}\n"
            f"[gateway]\nupstream = {RESOLVER}\n{lists}{settings}\n")


def transparent(settings="", egress="", lists=LISTS):
    return policy(f"transparent = on\n{settings}", egress, lists)


def inspecting(settings="", names=".read.example .other.example"):
    return transparent(f"inspect = {names}\nupstream_ca_file = site.pem\n{settings}")


def simulated(settings="", egress=""):
    return f"[egress]\nmode = simulated\n{egress}\n[gateway]\n{settings}\n"


def closed(bundle, **wanted):
    """The log's last lines of the requests that have these values."""
    return [line for line in lines(bundle, "close") if wanted.items() <= line.items()]


def lines(bundle, event=None):
    text = (bundle.path / "gateway.jsonl").read_text("ascii")
    return [line for line in map(json.loads, text.split("\n")[:-1])
            if line["event"] == event or not event and line["event"] != "lookup"]


def refusals(bundle):
    return [line["reason"] for line in lines(bundle) if line["decision"] == "refused"]


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def is_reset(connection):
    try:
        read_all(connection)
    except ConnectionResetError:
        return True
    return False


class Client(Guest):
    def fetch(self, *args, status=0):
        return self.curl("--proxy", PROXY, *args, status=status)

    def dig(self, *args):
        return self.run("dig", "+tries=1", "+time=20", f"@{GATEWAY}", *args).stdout

    def trusting(self, *args, status=0):
        """curl, which believes only the host's root."""
        return self.run("curl", "-sS", "--max-time", "30", "--cacert", self.root, *args,
                        status=status).stdout

    def address_of(self, name):
        return self.dig("+short", name).split()[-1]

    def is_turned_away(self, address, port, data=b""):
        try:
            return is_reset(self.connect(data, port, address=address))
        except (ConnectionResetError, BrokenPipeError):
            return True

    def connect(self, data=b"", port=3128, kind=socket.SOCK_STREAM, address=GATEWAY):
        with self.namespace.entered():
            connection = self.cleanup.enter_context(socket.socket(type=kind))
        connection.settimeout(30)
        connection.connect((address, port))
        if data:
            connection.sendall(data)
        return connection

    def talk(self, data):
        """Says it all, and returns all that comes back."""
        connection = self.connect(data)
        connection.shutdown(socket.SHUT_WR)
        return read_all(connection)

    def tunnel(self, target):
        connection = self.connect(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
        return connection


class Lab:
    def __init__(self, tw, internet, contain, cleanup):
        self.tw, self.internet, self.contain, self.cleanup = tw, internet, contain, cleanup
        self.requests = internet.requests
        internet.cut_off()
        internet.serve(80)
        internet.serve(443, tls=True)
        self.upstream_log = internet.resolve(
            "--host-record=mixed.read.example,192.168.1.10", "--cname=a.read.example,b.example",
            "--host-record=mixed.read.example,203.0.113.80", "--host-record=b.example,203.0.113.80",
            "--host-record=self.read.example,198.18.0.1", "--mx-host=read.example,mx.read.example",
            "--host-record=loop.read.example,127.0.0.1,::1",
            f"--txt-record=long.read.example,{','.join(['x' * 200] * 4)}")

    def start(self, text=policy(), *args, name="vm", number=0):
        link, mac, address = f"tap{number}", GUEST_MAC[:-1] + str(number), f"198.18.0.1{number}"
        plain = self.internet.guest(link, mac, address)
        self.contain(text, *args, name=name, nic=f"{link},mac={mac},ip={address}")
        guest = Client(plain.namespace, address, self.tw.folder)
        guest.cleanup = self.cleanup
        return guest.boot(resolver=GATEWAY, router=GATEWAY)

    def start_trusting(self, text, *args):
        guest = self.start(text, *args)
        guest.root = self.tw.folder / "root.pem"
        guest.root.write_text(self.tw("ca").stdout)
        return guest

    def serve(self, port, talk):
        """Out there, talk(connection) gets each connection to that port."""
        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with contextlib.suppress(OSError):
                    talk(self.request)

        with self.internet.far.entered():
            server = socketserver.ThreadingTCPServer(("", port), Handler)
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        self.cleanup.callback(server.server_close)
        self.cleanup.callback(server.shutdown)

    def watch_uplink(self):
        """Returns a function that gives the IP packets which have left the host since."""
        with self.internet.far.entered():
            wire = self.cleanup.enter_context(
                socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x800)))
            wire.bind(("eth0", 0x800))
        wire.setblocking(False)

        def drain():
            packets = []
            with contextlib.suppress(BlockingIOError):
                while True:
                    packets.append(wire.recv(100))
            return packets
        return drain

    def report(self):
        """Of the last run, and checked against the schema."""
        report = self.tw.json("report", "vm")
        jsonschema.Draft7Validator(json.loads(SCHEMA.read_text())).validate(report)
        return report

    def gateway(self, name="vm"):
        pid = self.tw.status(name)["pid"]

        def find():
            children = pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            return [child for child in children
                    if pathlib.Path(f"/proc/{child}/comm").read_text() == "tapwitness-gate\n"]
        return self.tw.process(int(wait_until(find)[0]))

    def reload(self, text, status=0):
        (self.tw.folder / "policy").write_text(text)
        return self.tw("reload", "vm", status=status)
