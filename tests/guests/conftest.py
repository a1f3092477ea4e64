"""Each boot is recorded once, when a test first asks for it, and many tests read its bundles."""
import contextlib
import fcntl
import os
import pathlib
import re
import shutil
import subprocess
import tempfile

import pytest

import addresses as at
import browsing
import content
import lab
import network
import policies
import scenes


def every_job(place, mode):
    guest = scenes.Guest(place, mode)
    for job in ("idle", "ping", "announce"):
        guest.record(job)
    if mode.endswith("-runner"):
        guest.record_rollovers()
    guest.record("build")
    if mode == "internet-runner":
        guest.record_build_in_parts()
    if mode == "ci-runner":
        guest.record_open_session()
    guest.record("sample")


def learning(place, mode):
    guest = scenes.Guest(place, mode)
    guest.record("idle", ip="dhcp")
    guest.record("build", ip=at.OTHER_LEASE)


def transparent(place, mode):
    network.sysctl("net/ipv4/ip_forward", 0)
    guest = scenes.Guest(place, mode)
    for job in ("idle", "trust", "build", "read_only_remote", "self_check"):
        guest.record(job)


def simulated(place, mode):
    content.put(place.folder / "simulated/short.example/go/1", "#!/bin/sh\necho second stage\n")
    guest = scenes.Guest(place, mode)
    before = place.outside.packets_received()
    for job in ("idle", "trust", "secure_download", "self_check", "sample"):
        guest.record(job)
    place.packets_outside = place.outside.packets_received() - before


SCENES = {
    "transparent": (transparent, {"lease": None}),
    "simulated": (simulated, {"lease": None}),
    "jobs": (every_job, {}),
    "browser": (browsing.record, {}),
    "ip-dhcp": (learning, {"lease": at.OTHER_LEASE}),
    "other-lease": (lambda place, mode: scenes.Guest(place, mode).record("stranded"),
                    {"lease": at.OTHER_LEASE}),
    "dhcp-closed": (lambda place, mode: scenes.Guest(place, mode).record("linger"), {}),
}


@pytest.fixture(scope="session")
def recorded(plain_build):
    """recorded(MODE, SCENE) is the lab afterwards, with its `runs` and what its servers saw."""
    if os.geteuid() != 0:
        pytest.fail("the lab makes namespaces and taps: run 'sudo make test-guests'")
    labs = {}

    def record(mode, scene="jobs"):
        if (mode, scene) not in labs:
            labs[mode, scene] = None
            play, options = SCENES[scene]
            folder = pathlib.Path(tempfile.mkdtemp(prefix="tapwitness-"))
            folder.chmod(0o755)
            folders.callback(shutil.rmtree, folder)
            policy = policies.shipped(mode)
            if scene == "dhcp-closed":
                policy = re.sub(r"(?m)^dhcp = .*\n", "", policy)
            name = mode if scene in ("jobs", "browser", mode) else f"{mode}-{scene}"
            with contextlib.ExitStack() as cleanup:
                place = lab.Lab(name, plain_build, folder, cleanup, policy, **options)
                play(place, mode)
            labs[mode, scene] = place
        assert labs[mode, scene], "the recording failed in an earlier test"
        return labs[mode, scene]

    with contextlib.ExitStack() as folders:
        yield record


def build_package(checkout, folder):
    clone = folder / "source/clone"
    network.sh("git", "clone", "--quiet", checkout.as_uri(), clone)
    made = subprocess.run(["make", "deb"], cwd=clone, capture_output=True, text=True, timeout=600,
                          env={"PATH": os.environ["PATH"]})
    assert made.returncode == 0, made.stdout + made.stderr
    assert list(clone.parent.iterdir()) == [clone]
    assert network.sh("git", "status", "--porcelain", "--ignored", cwd=clone) == "!! build/\n"
    [package] = clone.glob("build/*.deb")
    shutil.copy(package, folder)
    shutil.rmtree(clone)


@pytest.fixture
def package(checkout, tmp_path_factory, worker_id):
    """What `make deb` gives in a clone. The first test to ask builds it for all."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "package"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not list(folder.glob("*.deb")):
            shutil.rmtree(folder / "source", ignore_errors=True)
            build_package(checkout, folder)
    return next(folder.glob("*.deb"))
