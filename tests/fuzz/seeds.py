"""Sound inputs for each target to start from. What fuzzing has found is kept in cases/."""
import gzip
import json
import pathlib
import struct

import battery
import children
import documents
import proxmox
from messages import connection, crypto, dns, handshake, initial, pcap, records, sized
from packets import ACK, FIN, GUEST, GUEST_MAC, bootp, ip, tcp, to_guest, udp

CASES = pathlib.Path(__file__).parent / "cases"
HELLO = handshake(b"a.example")
HTTP = (b"POST http://u@a.example:1/b HTTP/1.1\r\nHost: [::1]:8\r\nTransfer-Encoding: chunked\r\n"
        b"\r\n1\r\nx\r\n0\r\n\r\nCONNECT b:1 HTTP/1.1\r\nContent-Length: 1\r\n\r\nx")
PROXIED = (b"POST http://a.example:80/b?c#d HTTP/1.1\r\nHost: A.example.\r\nA: b\r\n c\r\n"
           b"Transfer-Encoding: chunked\r\n\r\n1;x\r\nx\r\n0\r\nT: u\r\n\r\n")
ANSWERS = (b"HTTP/1.1 302 Found\r\nLocation: /b\r\nTransfer-Encoding: chunked\r\n\r\n"
           b"2\r\n#!\r\n0\r\n\r\n"
           b"HTTP/1.1 200 OK\r\nContent-Type: a/b; c\r\nContent-Encoding: gzip\r\n\r\n"
           + gzip.compress(b"\x7fELF" + bytes(300), mtime=0))
CONSOLE = [b'audit: type=1326 comm="a" sig=31 arch=c000003e syscall=59 code=0x0',
           b"Kernel panic - not syncing: a", b"Out of memory: Killed process 1 (a)",
           b"a[1]: segfault at 0"]
STEPS = [step for case in battery.CASES for step in case.steps]
TALK = [*connection(battery.WEB, 80, HTTP), *connection(battery.WEB6, 443, records(HELLO), size=60),
        to_guest(battery.WEB, tcp(40000, 80, ACK | FIN, payload=ANSWERS)),
        ip(battery.RESOLVER, udp(53, 9, dns("a.example"))),
        to_guest(battery.RESOLVER, udp(9, 53, dns("a.example", battery.WEB)))]


def segments(flags, data):
    return bytes([flags]) + b"".join(struct.pack("!I", 100 + at) + sized(data[at:at + 50], 1)
                                     for at in reversed(range(0, len(data), 50)))


def block(from_guest, frame):
    body = (struct.pack("<5I", 0, 1 << 28, 0, len(frame), len(frame)) + frame
            + bytes(-len(frame) % 4) + struct.pack("<HHII", 2, 4, 1 if from_guest else 2, 0))
    return struct.pack("<II", 6, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


def bundle(steps):
    time = "2001-01-01T00:00:00.0Z"
    manifest = {"name": "vm", "started": time, "ended": time, "completeness": "gaps",
                "gaps": [{"cause": "unseen", "count": 1}], "labels": {"a": "b"},
                "interfaces": [{"name": "t", "series": "nic", "mac": GUEST_MAC, "ips": [GUEST]}],
                "policy": {"history": [{"file": "policy.conf", "host_prefixes": ["10.0.0.1"]}],
                           "dropped": {"no_lease": 1}, "rules": [{"rule": "built-in"}]}}
    event = {"time": time, "event": "lease_granted", "interfaces": ["t"]}
    return b"".join(sized(part, 2) for part in [
        json.dumps(manifest).encode(), json.dumps(event).encode() + b"\n",
        b"".join(block(*step) for step in steps), battery.POLICY.encode(), b"\n".join(CONSOLE),
        b"0 1.000000000\n9 2.000000000\n", b"", b"",
        b"".join(block(*step) for step in steps if not step[0])])


def segment(steps):
    """A zstd frame that never ends, of raw blocks that mostly end inside a record."""
    header = struct.pack("<IIIHHqI", 0x0a0d0d0a, 28, 0x1a2b3c4d, 1, 0, -1, 28)
    records = b"".join(block(*step) for step in steps)
    parts = [header, *(records[at:at + 150] for at in range(0, len(records), 150))]
    blocks = [(len(part) << 3).to_bytes(3, "little") + part for part in parts]
    return b"\x28\xb5\x2f\xfd\0\x58" + b"".join(blocks)


def controlled_bundle():
    """The sample of format 1, with its segment under the name that the target gives it."""
    files = ["manifest.json", "events.jsonl", "network/*", "policy.conf", "serial/0.log",
             "serial/0.timing", "gateway.jsonl", "lists.json"]
    parts = [documents.kept(f"state/evidence/*/*/{file}")[0] for file in files]
    manifest = json.loads(parts[0])
    manifest["interfaces"][0]["series"] = "nic"
    return b"".join(sized(part, 2) for part in [json.dumps(manifest).encode(), *parts[1:]])


SEEDS = {
    "config": documents.CONFIGS,
    "policy": [battery.POLICY.encode(), *documents.POLICIES,
               b"[egress]\nmode = simulated\n[gateway]\nsent_cap = 1KiB\n",
               b"[egress]\nmode = controlled\n[gateway]\ntransparent = on\ndhcp = on\n"
               b"read = a.example:22 .b.example\ninspect = .b.example\nupload_cap = 1MiB/1h\n"
               b"permit = POST b.example/v1/*\nparent_proxy = http://192.0.2.1:8080\n"],
    "plan": documents.PLANS,
    "proxmox": [b"\0" + proxmox.VM.encode(), b"\1" + proxmox.CONTAINER.encode(),
                b"\0" + documents.MICROVM, b"\0" + documents.STORAGES],
    "libvirt": [documents.DOMAIN, documents.DOMAIN + b"\n"],
    "state": documents.STATES,
    "ledger": [documents.LEDGER],
    "index": documents.INDEXES,
    "stamp": [bytes.fromhex("30053003020102")],
    "term": documents.TERMS,
    "salvage": [segment(STEPS[:4]), segment(STEPS[:4])[:-9], *documents.SEGMENTS],
    "decoder_messages": children.DECODER,
    "relay_messages": children.RELAY,
    "recorder_messages": children.RECORDER,
    "gateway_messages": children.GATEWAY,
    "salvage_result": children.SALVAGE,
    "results_messages": children.RESULTS,
    "worker_messages": children.WORKER,
    "credentials": [documents.CREDENTIALS],
    "listing": documents.LISTINGS,
    "lifecycle": [documents.LIFECYCLE, documents.LIFECYCLE + b"\n"],
    "dns": [dns("a.example"), *(dns("a.example", "1.97.0.0", kind) for kind in (1, 5, 15, 16))],
    "request": [b"\xfe" + PROXIED, b"\2" + PROXIED, b"\1GET /a HTTP/1.0\r\nHost: a.example\r\n\r\n",
                b"\x08CONNECT a.example:443 HTTP/1.1\r\nContent-Length: 0\r\n\r\n"],
    "response": [b"\0HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
                 b"1\r\na\r\n0\r\n\r\n", b"\1HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\n"],
    "resolver": [sized(dns("a.example", kind=kind), 1) + dns("a.example", value, kind)
                 for kind, value in ((1, battery.WEB), (1, battery.FORGE), (28, "::1"),
                                     (5, "2.97.97.0"), (15, "0.1.192.12"), (16, "3.97.97.97"))],
    "dhcp_server": [bootp(1, GUEST_MAC)[:240] + bytes([53, 1, kind, 50, 4, 198, 18, 0, last, 61, 2,
                                                       1, 2, 255])
                    for kind, last in ((1, 10), (3, 10), (3, 11), (8, 10))],
    "smtp": [b"\7EHLO a\r\nSTARTTLS\r\nAUTH LOGIN\r\nYQ==\r\nYg==\r\nMAIL FROM:<a@b>\r\n"
             b"RCPT TO:<c@d>\r\nDATA\r\n..a\r\n.\r\nRSET\r\nQUIT\r\n"],
    "ntp": [b"\x23" + bytes(47)],
    "first_bytes": [HTTP, records(HELLO), b"SSH-2.0-a\r\n"],
    "url_path": [b"a/./b/../%63%2f?d", b"a/%2e%2e/b;c", b"/u:p@a/b#c"],
    "pages": [sized(b"a.example", 2) + sized(path, 2) + b"a.example/b/index.html\0"
              + struct.pack("=Q", 1) + b"x" for path in (b"b", b"c.exe?d", b"generate_204")],
    "sent_queue": [(struct.pack("=Q", 1) + b"a") * 2 + struct.pack("=Q", 9) + b"torn"],
    # Its cases are real sessions, one of each version.
    "tls_session": [],
    "tls": [HELLO],
    "http": [HTTP, HTTP + records(HELLO)],
    "http_response": [segments(method, ANSWERS) for method in (1, 2, 3, 0x83)],
    "stream": [segments(0, HTTP), segments(0, records(HELLO, 40)),
               segments(3, sized(dns("a", "::1", 28), 2) * 2)],
    "quic": [initial(crypto(0, HELLO)), initial(crypto(0, HELLO), 2),
             b"\3\0\0\1\0\0\0\0\0\0" + crypto(9, HELLO[9:]) + crypto(0, HELLO[:9])],
    "console": CONSOLE,
    "packet": [b"".join(b"\0" + sized(frame[:255], 1) for _, frame in case.steps)
               for case in battery.CASES],
    "capture": [pcap(TALK), gzip.compress(pcap(TALK)), pcap(frame for _, frame in STEPS[:30])],
    "bundle": [bundle(STEPS[at:at + 12]) for at in range(0, len(STEPS), 12)]
    + [bundle((frame[6:12] == TALK[0][6:12], frame) for frame in TALK), controlled_bundle()],
}


def write(target, folder):
    """Returns the files of the target's seeds and kept cases."""
    folder.mkdir(parents=True, exist_ok=True)
    inputs = SEEDS[target] + [path.read_bytes() for path in sorted(CASES.glob(f"{target}/*"))]
    for number, data in enumerate(inputs):
        (folder / f"seed-{number}").write_bytes(data)
    return sorted(folder.glob("seed-*"))
