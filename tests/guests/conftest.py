"""Each boot is recorded once, when a test first asks for it, and many tests read its bundles."""
import contextlib
import os
import pathlib
import re
import shutil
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
