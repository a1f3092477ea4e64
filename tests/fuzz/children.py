"""What sound children send, for seeds.py. A message that is short is filled up with zeroes."""
import hashlib
import json
import struct

from messages import sized


def parts(*messages):
    return b"".join(sized(message, 2) for message in messages)


def number(value):
    return struct.pack("<Q", value % 2**64)


OPEN, WRITE, BODY, BODY_END, LEFT_OUT, DONE, FAILED = (bytes([kind]) for kind in range(7))
OUTCOME = struct.pack("<4I5Q", 3, 1, 0, 0, 1, 0, 0, 0, 0) + b"tcp to a".ljust(1600, b"\0")
DECODER = [
    b"\x0f" + parts(OPEN + b"\0" + number(0), OPEN + b"\0" + number(1), WRITE + b"\0text\n",
                    WRITE + b"\3\xd4\xc3", LEFT_OUT + b"\0a \x1b", DONE + b"\0" + OUTCOME),
    b"\x10" + parts(*(BODY + b"\0" + number(n % 4) + b"body" for n in range(7)),
                    *(BODY_END + bytes([n != 2]) + number(n) for n in range(3)),
                    DONE + b"\0" + OUTCOME),
    b"\1" + parts(FAILED + b"\2no \x9b"),
    b"\1" + parts(WRITE + b"\0\x1b[2J"),
    b"\1" + parts(WRITE + b"\0" + b"a" * 1001),
    b"\1" + parts(WRITE + b"\1a"),
    b"\1" + parts(OPEN + b"\0" + number(2)),
    b"\1" + parts(*[LEFT_OUT + b"\0a"] * 300, DONE + b"\0" + OUTCOME),
]


def relayed(kind, which=0, value=0, rest=b""):
    return struct.pack("<IIQ", kind, which, value) + rest


RELAY = [
    b"\1" + parts(relayed(0), relayed(1, value=7), relayed(2, value=7), relayed(1), relayed(3),
                  relayed(1), relayed(4), relayed(5), relayed(6, rest=b"a"),
                  relayed(7, rest=OUTCOME)),
    b"\0" + parts(relayed(8, 2, 32, b"no")),
    b"\0" + parts(relayed(8, 0, 0, b"no")),
    b"\0" + parts(relayed(0, 1)),
    b"\0" + parts(relayed(1)),
    b"\0" + parts(relayed(6, rest=b"\x1b")),
    b"\0" + parts(relayed(7, rest=b"\4")),
    b"\0" + parts(relayed(7, rest=OUTCOME[:56] + b"a" * 1600)),
    b"\0" + parts(*[relayed(6, rest=b"a")] * 300),
]


def summary(content, frames):
    digest = hashlib.sha256(content).hexdigest().encode()
    return struct.pack("<72s3Q", digest, len(content), frames, 0)


def said(message, kind=0, file=b""):
    return b"\0" + parts(struct.pack("<6I", message, kind, 0, 1, 0, 0) + file)


def counted(area, word, value):
    return struct.pack("!BBH", 1, area, word) + number(value)


POLL, CRASH = b"\2", b"\4"
RECORDER = [
    said(0) + said(1) + said(1, 1) + said(1, 2) + counted(0, 1, 5 << 16) + POLL
    + said(2, 0, summary(b"", 5)) + said(2, 1, summary(b"", 0)) + b"\3\4" + said(6),
    said(1) + counted(0, 5, 2) + counted(1, 0, 9) + counted(2, 4, 1) + counted(2, 5, 1) + POLL
    + CRASH + parts(summary(b"a", 1)),
    said(3) + said(4) + b"\3\2" + said(5) + said(7) + said(8) + said(9),
]
SALVAGE = [parts(summary(b"torn", 5)), parts(summary(b"", 0)), parts(b"no digest")]
GATEWAY = [struct.pack("!BBQQ", state, owed, unlogged, 7) + parts(b"{}\n{", *answers)
           for state, owed, unlogged, answers in [
               (0, 0, 0, [b"R"]), (1, 1, 0, [b"R", b"B"]), (0x82, 2, 3, [b"L", b"B", b"B"]),
               (3, 1, 0, [b"B"]), (3, 0, 0, [b"R"]), (2, 1, 0, [b"BB"]),
               (0, 0, 0, [b""]), (1, 1, 0, [b"too long"])]]


def wire(kind, payload=b"", value=0):
    return struct.pack("<3I", kind, value, len(payload)) + payload


def node(name, *children):
    return {"name": name, "attributes": {}, "children": children}


def answered(status, tree):
    return (wire(3, value=9) + wire(4) + wire(5, b"HTTP/1.1 %d Fine" % status) + wire(5, b"A: b")
            + wire(6, b"<Root/>") + wire(7) + wire(8) + wire(10, json.dumps(tree).encode()))


WORKER = [b"\0" + parts(*exchanges) for exchanges in [
    [answered(200, node("ListBucketResult", node("Contents", node("Key", "evidence/vm/a"))))],
    [answered(403, node("Error", node("Code", "AccessDenied"), node("Message", "SECRETKEY")))],
    [answered(200, [1, {"name": 2}])],
    [wire(8, b"\x1b[2J SECRETKEY", 2), wire(8, b"\x1b[2J SECRETKEY", 5)],
    [wire(8, b"", 6)]]]


def member(kind, value=0, path=b""):
    return number(kind) + number(value) + path


RESULTS = [
    parts(member(0), member(1, 9, b"a/../b"), member(1, 0, b"b"), member(2, 3), member(3, 256)),
    parts(member(1, 4096, b"\xff"), member(1, 1, b"over")),
    parts(member(1, 1), member(1, -1)),
    parts(member(1, 0, b"a" * 200)),
    parts(*[member(1, 0, b"a")] * 300),
    parts(member(3, 257)),
    parts(member(4), member(5)),
]
