"""Reading and forging a host's ledger with other people's tools."""
import base64
import hashlib
import json

from cryptography.hazmat.primitives import serialization

import forge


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
