"""What search, list and audit say of the runs of a stock Debian guest."""
import hashlib

import pytest

import addresses as at
import content
import policies
from indexes import found
from scenes import OPEN_MODES

BARE_ADDRESS = "198.51.100.77"


def modes(*names):
    """Each joins the worker that boots its guest for the other tests."""
    return pytest.mark.parametrize("mode, scene", [
        pytest.param(name, name if name in policies.UNMODIFIED else "jobs", id=name,
                     marks=pytest.mark.xdist_group(name)) for name in names])


@modes(*policies.MODES, "simulated")
def test_what_the_sample_only_tried_is_found_too_and_in_no_other_run(recorded, mode, scene):
    place = recorded(mode, scene)
    sample = [place.runs["sample"].bundle.id]
    for term in (BARE_ADDRESS, "192.168.1.128/25", "tcp/25", "finding:scan"):
        assert found(place.tw, term) == sample, term
    result = place.tw.json("search", "192.168.1.180")
    [match] = result["matches"]
    assert match["seen"] == ["flow (simulated)" if mode == "simulated" else "flow (blocked)"]
    assert (result["searched"], result["not_searched"]) == (len(place.tw.bundles()), 0)


@modes(*OPEN_MODES)
def test_the_sample_is_found_by_its_names_urls_and_download(recorded, mode, scene):
    place = recorded(mode, scene)
    payload = hashlib.sha256(content.noise(96 * 1024)).hexdigest()
    for term in ("beacon.example", ".tunnel.example", at.NAMES["shell.example"], payload,
                 "hxxp://drop[.]example/api/"):
        assert found(place.tw, term) == [place.runs["sample"].bundle.id], term


@modes("ci-runner", "controlled", "detonation", "transparent")
def test_a_build_is_found_by_the_host_that_it_cloned_from(recorded, mode, scene):
    place = recorded(mode, scene)
    name = "forge.example" if mode == "ci-runner" else "git.example"
    assert found(place.tw, name) == [place.runs["build"].bundle.id]
    assert found(place.tw, name, "--verdict", "suspicious") == []


@modes(*policies.MODES, *policies.UNMODIFIED)
def test_list_has_the_verdicts_of_report_and_audit_raises_no_alarm(recorded, mode, scene):
    place = recorded(mode, scene)
    place.tw("index")
    listed = {row["path"]: row["verdict"] for row in place.tw.json("list")["bundles"]}
    for job, run in place.runs.items():
        assert listed[str(run.bundle.path)] == run.report()["verdict"], job
    audit = place.tw.json("audit")
    assert audit["ok"] and audit["local"]["runs"]["present"] == len(listed)
