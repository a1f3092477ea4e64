"""Searching against DuckDB, how indexing and audit grow, and the ledger's cost to a start."""
import contextlib
import ctypes
import hashlib
import json
import os
import random
import shutil
import statistics
import struct
import subprocess
import time

import battery
import forge
import indexes
import ledgers
import network
import proxmox
import short_runs
import stores
from measure import compare, run, show, timed

ZSTD = ctypes.CDLL("libzstd.so.1")
ZSTD.ZSTD_compress.restype = ctypes.c_size_t


def packed(text, key, fingerprint):
    out = ctypes.create_string_buffer(len(text) + 1000)
    size = ZSTD.ZSTD_compress(out, ctypes.c_size_t(len(out)), text, ctypes.c_size_t(len(text)), 3)
    signed = out.raw[:size] + struct.pack("<III", 0x184D2A50, 132, 0) + fingerprint
    return signed + key.sign(signed)


def visit(site, chance):
    name, address = f"www.site{site}.example", f"198.{18 + site % 2}.{site >> 9 & 255}.{site % 251}"
    flows = [f"1:{chance.randbytes(14).hex()[:27]}=" for _ in range(2)]
    return [{"kind": kind, "value": value, "source": source, "name": name, "address": address,
             "port": 443, "protocol": "tcp", "action": "allowed"}
            for kind, value, source in [
                ("name", name, "dns_question"), ("name", name, "tls"),
                ("address", address, "dns_answer"), ("address", address, "flow"),
                ("ja4", "t13d1516h2_8daaf6152771_02713d6af862", "tls"),
                *(("community_id", flow, "flow") for flow in flows)]]


def make_indexes(tw, count):
    """Over 180 days. Each run visits a name that all do, and five of 200,000 others."""
    key, chance = ledgers.private_key(tw), random.Random(1)
    fingerprint = network.sh("sh", "-c", "openssl pkey -pubin -outform DER <host.pub | sha256sum",
                             cwd=tw.state / "keys")[:64].encode()
    for number in range(count):
        moment = time.time() - 180 * forge.DAY * number / count
        guest, when = f"vm{number % 100}", forge.stamp(moment)
        run_id = f"{forge.stamp(moment, '%Y%m%dT%H%M%SZ')}-{number:08x}"
        common = {"run": f"{guest}/{run_id}", "guest": guest, "host": "lab",
                  "verdict": "no red flags", "time": when}
        rows = [{"kind": "run", "value": chance.randbytes(32).hex(), "source": "bundle",
                 "ended": when, "completeness": "complete", "addendum": 0, "format": 1},
                {"kind": "label", "value": f"job={number}", "source": "manifest"}]
        for site in (0, *(chance.randrange(1, 200000) for _ in range(5))):
            rows += visit(site, chance)
        text = b"".join(ledgers.compact({**common, **row}) for row in rows)
        path = tw.state / f"index/date={when[:10]}/{guest}_{run_id}.jsonl.zst"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(packed(text, key, fingerprint))
        (tw.state / "evidence" / guest / run_id).mkdir(parents=True)
    os.sync()


def search(tw):
    def ours(term):
        return run(tw.argv("search", "--json", term), env=tw.env)

    make_indexes(tw, 100000)
    first = ours("a.example")
    print(f"The first search, which fills the cache: {first[0]:.0f} ms in {first[1]:.0f} MiB; "
          f"the cache has {(tw.state / 'cache/local.sqlite').stat().st_size >> 20} MiB")
    rare = "www.site777.example"
    duckdb = [stores.find("duckdb", tw.program.parent), "-json", "-c",
              f"SELECT DISTINCT run FROM read_ndjson('{tw.state}/index/*/*.jsonl.zst', columns = "
              f"{{run: 'TEXT', kind: 'TEXT', value: 'TEXT'}}) "
              f"WHERE kind = 'name' AND value = '{rare}'"]
    result = tw.json("search", rare)
    assert result["searched"] == 100000 and result["matches"]
    assert indexes.found(tw, rare) == sorted(row["run"] for row in json.loads(network.sh(*duckdb)))
    compare("100,000 runs, a rare name", "ms", 10,
            {"DuckDB": lambda: run(duckdb)[0], "search": lambda: ours(rare)[0]}, 3, at_least=True)
    for title, term in [("a rare name", rare),
                        ("a prefix that one run in ten has met", "198.18.8.0/21"),
                        ("a name that every run has", "www.site0.example")]:
        times, peaks = zip(*(ours(term) for _ in range(5)))
        print(f"100,000 runs, {title}: {statistics.median(times):.0f} ms (target 1000), "
              f"{max(peaks):.0f} MiB (target 64)")


def remote_search(tw):
    with contextlib.closing(stores.Server("minio", tw.program.parent, tw.folder)) as server:
        stores.Bucket(server).configure(tw)
        for number in range(2000):
            forge.bundle(tw, name=f"vm{number % 100}", age=number, size=10)
        run(tw.argv("upload"), env=tw.env)
        first, again = (run(tw.argv("search", "--remote", "a.example"), env=tw.env)[0]
                        for _ in range(2))
        print(f"search --remote, 2,000 runs: {first:.0f} ms at first, and then {again:.0f} ms")


def print_growth(title, counts, figures):
    (small, _), (large, peak) = figures
    print(f"{title}: {counts[0]} runs {small:.0f} ms, {counts[1]} runs {large:.0f} ms; "
          f"ratio {large / small:.1f} (linear is 10); peak memory {peak:.0f} MiB")


def indexing(tw):
    def measure(count):
        for top in ("evidence", "index"):
            shutil.rmtree(tw.state / top, ignore_errors=True)
        for number in range(count):
            forge.bundle(tw, name=f"vm{number % 100}", age=number, files=capture)
        os.sync()
        figures = run(tw.argv("index"), env=tw.env)
        assert len(list(tw.state.glob("index/*/*"))) == count
        return figures

    root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    capture = {"network/tap0.0000.pcapng.zst": subprocess.check_output(
        ["tar", "-xOf", f"{root}/captures/runs.tar.xz", "--wildcards",
         "detonation-browsing/*.zst"])}
    print_growth("index", (200, 2000), [measure(200), measure(2000)])


def audit(tw):
    def measure(count):
        lines = ledgers.lines(tw)
        with open(ledgers.ledger(tw), "ab") as ledger:
            for number in range(len(lines) // 2, count):
                bundle = forge.bundle(tw, name=f"vm{number % 100}", age=number, size=10,
                                      signed=False)
                sealed = hashlib.sha256((bundle.path / "SHA256SUMS").read_bytes()).hexdigest()
                for fields in ({"event": "armed"}, {"event": "sealed", "sha256": sealed}):
                    lines = [ledgers.following(lines[-1], key, run=bundle.id, **fields)]
                    ledger.write(lines[0])
        os.sync()
        # A large set may have been paged out while it was made. The user time leaves that out.
        before = os.times().children_user
        passes = [run(tw.argv("audit"), env=tw.env) for _ in range(3)]
        print(f"audit, {count} runs:", ", ".join(f"{ms:.0f} ms" for ms, _ in passes),
              f"with {(os.times().children_user - before) * 1000 / 3:.0f} ms of user time each")
        return sorted(passes)[1]

    with contextlib.closing(network.Tap()):
        short_runs.run(tw)
    key = ledgers.private_key(tw)
    print_growth("audit", (10000, 100000), [measure(10000), measure(100000)])


def arming(tw):
    node = proxmox.Node(tw)
    node.configure(proxmox.VM.replace("serial0: socket\n", ""),
                   "policy = policy\nring_size = 64MiB")
    (tw.folder / "policy").write_text(battery.POLICY)
    whole, line = [], []
    for _ in range(21):
        whole.append(timed(lambda: tw("hook", "proxmox", "830", "pre-start")))
        tw("hook", "proxmox", "830", "post-stop")
        line.append(float(network.sh(tw.program.parent / "bench/armed_line", tw.state)))
    whole, line = 1000 * statistics.median(whole), 1000 * statistics.median(line)
    show("Arming", "us", 1.05, {"pre-start": whole, "less its line in the ledger": whole - line})
