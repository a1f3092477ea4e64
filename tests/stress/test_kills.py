"""SIGKILL at random moments, under a guest that never stops sending forbidden frames."""
import collections
import contextlib
import json
import os
import signal
import subprocess
import time

import pytest

import load
import stores
from battery import NIC, POLICY
from network import sh, wait_until

pytestmark = pytest.mark.once
PHASES = ["arming", "recording", "sealing", "uploading", "salvaging", "expiring"]


class Ordeal:
    """Each phase's method makes one attempt, and returns whether the kill found its victim."""

    def __init__(self, tw, guest, bucket, chance):
        self.tw, self.guest, self.bucket, self.chance = tw, guest, bucket, chance
        self.spans = {False: dict.fromkeys(PHASES, 0.05), True: dict.fromkeys(PHASES, 0.005)}
        self.torn = collections.Counter()
        self.sealed = {}
        self.mark = 0
        self.both_killed = False

    def strike(self, phase, child, begun=None):
        """The span shrinks after a miss and grows after a hit, to cover the work on any machine.

        A short verb spends most of its life starting, so half of the kills wait until `begun`.
        """
        aimed = begun is not None and self.chance.random() < 0.5
        while aimed and not begun() and child.poll() is None:
            time.sleep(0.0001)
        time.sleep(self.chance.uniform(0, self.spans[aimed][phase]))
        child.kill()
        said = child.communicate()
        hit = child.returncode == -signal.SIGKILL
        # Cleanup exits 3 while bundles that are not stored keep it over its budget.
        statuses = (0, 3) if phase in ("salvaging", "expiring") else (0,)
        assert hit or child.returncode in statuses, (phase, said)
        self.spans[aimed][phase] *= 1.15 if hit else 0.6
        return hit

    def record(self):
        run = self.tw.record(nic=NIC)
        mark = self.guest.mark()
        wait_until(lambda: self.guest.mark() > mark + 10, "the network to open")
        return run

    def arming(self):
        run = self.tw.spawn("record", "--name", "vm", "--interface", NIC, stderr=subprocess.DEVNULL)
        time.sleep(self.chance.uniform(0, 0.06))
        run.kill()
        run.communicate()
        return True

    def recording(self):
        run = self.record()
        supervisor, recorder = self.tw.supervisor(), self.tw.recorder()
        victims = self.chance.choice([[supervisor], [recorder], [recorder, supervisor]])
        self.both_killed = len(victims) == 2
        time.sleep(self.chance.uniform(0, 0.6))
        with supervisor.frozen():
            for victim in victims:
                victim.kill()
        if supervisor not in victims:
            wait_until(lambda: self.tw.status()["recorder_restarts"])
            run.terminate()
        run.communicate()
        return True

    def ending_run(self):
        run = self.record()
        run.terminate()
        return run

    def sealing(self):
        return self.strike("sealing", self.ending_run())

    def sealed_run(self):
        bundle = self.tw.finish(self.ending_run())
        self.audit()
        return bundle

    def uploading(self):
        bundle = self.sealed_run()
        stored = f"evidence/{bundle.id}/"
        hit = self.strike("uploading", self.tw.spawn("upload", stderr=subprocess.DEVNULL),
                          lambda: self.bucket.keys(stored))
        keys = self.bucket.keys(stored)
        assert f"{stored}SHA256SUMS" not in keys or self.bucket.has(bundle)
        self.torn["uploads"] += bool(keys) and f"{stored}SHA256SUMS" not in keys
        return hit

    def salvaging(self):
        run = self.record()
        run.kill()
        run.communicate()
        return self.strike("salvaging", self.tw.spawn("cleanup", stderr=subprocess.DEVNULL))

    def expiring(self):
        def deleting():
            return any(self.tw.state.glob("evidence/vm/.deleting-*"))

        self.sealed_run()
        self.tw("upload")
        hit = self.strike("expiring", self.tw.spawn("cleanup", stderr=subprocess.DEVNULL), deleting)
        self.torn["deletions"] += deleting()
        return hit

    def audit(self):
        """A bundle is judged before it is stored, and may not change after that."""
        def salvaged():
            self.tw("cleanup", status=None)
            return not os.listdir(self.tw.state / "run")

        if os.listdir(self.tw.state / "run"):
            wait_until(salvaged, "the salvage")
        start, self.mark = self.mark, self.guest.mark()
        unrecorded, admitted = set(self.guest.passed[start:self.mark]), False
        for bundle in self.tw.bundles():
            if bundle.id not in self.sealed:
                unrecorded -= set(load.truthful(self.tw, bundle))
                admitted |= bool(bundle.manifest["gaps"])
                self.sealed[bundle.id] = bundle.contents()
            assert bundle.contents() == self.sealed[bundle.id]
        assert (admitted and self.both_killed) or not unrecorded
        self.both_killed = False


def test_kills_leave_truthful_bundles_and_open_nothing(tw, wire, folder, build, cleanup, chance):
    server = cleanup.enter_context(contextlib.closing(stores.Server("minio", build)))
    (folder / "policy").write_text(POLICY)
    # Every stored bundle is over the budget, and so due at once.
    bucket = stores.Bucket(server).configure(
        tw, "[retention]\nbudget = 1KiB\n"
            "[record]\npolicy = policy\nring_size = 4MiB\nsegment_size = 64KiB\n")
    tw.start(nic=NIC)
    tw.stop()
    plan = [PHASES[number % len(PHASES)] for number in range(load.size(6, 200))]
    chance.shuffle(plan)
    with load.Guest(wire, padding=600) as guest:
        ordeal = Ordeal(tw, guest, bucket, chance)
        ordeal.audit()
        for phase in plan:
            hit = False
            while not hit:
                hit = getattr(ordeal, phase)()
                ordeal.audit()
    tw("upload")
    tw("cleanup")
    wire.tap.close()
    tw("cleanup")
    assert not list(tw.state.glob("evidence/*/*")) and sh("nft", "list", "ruleset") == ""
    assert {key: bucket.get(key) for key in bucket.run_keys()} == {
        f"evidence/{run}/{file}": data
        for run, files in ordeal.sealed.items() for file, data in files.items()}
    deletions = map(json.loads, (tw.state / "deletions.jsonl").read_text().splitlines())
    assert {"/".join(entry["what"].split("/")[-2:]) for entry in deletions} >= set(ordeal.sealed)
    audit = tw.json("audit", "--remote")
    assert (audit["local"]["runs"]["expired"] == audit["store"]["runs"]["present"]
            == tw.json("search", "--remote", "a.example")["searched"] == len(ordeal.sealed))
    ends = collections.Counter(json.loads(files["manifest.json"])["end_reason"]
                               for files in ordeal.sealed.values())
    print(f"{len(plan)} kills; bundles' ends: {dict(ends)}; cut short: {dict(ordeal.torn)}; "
          f"{guest.sent // 2} forbidden frames sent, {len(guest.passed)} allowed ones passed")
