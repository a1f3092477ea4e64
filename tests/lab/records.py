"""Short real runs, and reading their ledger and indexes with other people's tools."""
import base64
import hashlib
import json
import re

from cryptography.hazmat.primitives import serialization

import forge
from network import GUEST_MAC, mac_bytes, sh, transmit


def run(tw, *args, name="vm"):
    """Needs a tap0."""
    out = tw("record", "--name", name, "--interface", "tap0", "--ring-size", "1MiB", *args, "--",
             "true").stdout
    return tw.bundle(out)


def play(tw, tap, frames, *args, name="vm"):
    """A run whose guest sent these frames, or was sent them if they are from another MAC."""
    tw.start(*args, name=name)
    tw.wait_for_link(name=name)
    for frame in frames:
        if frame[6:12] == mac_bytes(GUEST_MAC):
            tap.write(frame)
        else:
            transmit(tap.name, [frame])
    return tw.stop(name=name)


def ledger(tw):
    return tw.state / "ledger/ledger.jsonl"


def lines(tw):
    return ledger(tw).read_bytes().splitlines(keepends=True)


def events(tw):
    return [(line["event"], line.get("run")) for line in map(json.loads, lines(tw))]


def compact(fields):
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def private_key(tw):
    return serialization.load_pem_private_key(forge.host_key(tw).read_bytes(), None)


def following(previous, key, **fields):
    """The line after that one, as whoever has the key could write it."""
    last = json.loads(previous)
    line = {name: last[name] for name in ("format", "ledger", "host", "time", "key_sha256")}
    line.update(seq=last["seq"] + 1, previous=hashlib.sha256(previous).hexdigest(), **fields)
    return compact({**line, "signature": base64.b64encode(key.sign(compact(line))).decode()})


def problems(tw, *args, status=3):
    """Pairs of a problem and its run, which the text names too."""
    found = tw.json("audit", *args, status=status)["problems"]
    assert all((row["run"] or "") in row["text"] for row in found)
    return {(row["problem"], row["run"]) for row in found}


def index_path(tw, bundle):
    [path] = tw.state.glob(f"index/*/{bundle.id.replace('/', '_')}.jsonl.zst")
    return path


def index_rows(tw, bundle):
    return list(map(json.loads, sh("zstd", "-dc", index_path(tw, bundle)).splitlines()))


def found(tw, *args, status=0):
    return sorted({match["run"] for match in tw.json("search", *args, status=status)["matches"]})


def blocks(page, heading, language):
    """The code under a heading of the manual."""
    section = re.split(r"(?m)^##+ ", page.read_text().split(f"# {heading}\n")[1])[0]
    return re.findall(rf"(?s)```{language}\n(.*?)```", section)
