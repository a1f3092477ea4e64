"""Runs every test against the plain and the sanitized build, and prints the closing line."""
import contextlib
import os
import pathlib
import shutil
import tempfile

import pytest

import guest_kernel
from network import sh

ROOT = pathlib.Path(__file__).resolve().parent.parent
BUILD = pathlib.Path(os.environ.get("TAPWITNESS_BUILD", ROOT / "build"))
GUEST = pathlib.Path(os.environ.get("TAPWITNESS_GUEST", BUILD / "guest"))


def pytest_generate_tests(metafunc):
    if "build" in metafunc.fixturenames:
        builds = {"plain": BUILD, "sanitized": BUILD / "sanitize"}
        if metafunc.definition.get_closest_marker("once"):
            del builds["sanitized"]
        metafunc.parametrize("build", builds.values(), ids=builds.keys())


def pytest_itemcollected(item):
    if "kernel" in item.fixturenames:
        item.add_marker("kernel")


@pytest.fixture(scope="session")
def plain_build():
    return BUILD


@pytest.fixture
def guest_image():
    return GUEST


@pytest.fixture
def kernel():
    """The guest kernel under test. `make test-platforms` repeats its users on several."""
    return guest_kernel.Kernel(GUEST)


@pytest.fixture
def checkout():
    return ROOT


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def folder(cleanup):
    """Short enough for socket paths, and open to other users so that modes decide."""
    path = pathlib.Path(tempfile.mkdtemp(prefix="tapwitness-"))
    path.chmod(0o755)
    cleanup.callback(shutil.rmtree, path)
    return path


@pytest.fixture
def control_group(cleanup):
    root = sh("findmnt", "-n", "-t", "cgroup2", "-o", "TARGET").split()[0]
    group = pathlib.Path(root, f"tapwitness-test-{os.getpid()}")
    group.mkdir()
    cleanup.callback(sh, "find", group, "-depth", "-type", "d", "-delete")
    return group


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"in CI a skip is a failure: {report.longrepr}"


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        def tests(*kinds):
            return {report.nodeid for kind in kinds for report in reporter.stats.get(kind, [])}
        failed = tests("failed", "error")
        skipped = f", {len(tests('skipped'))} skipped" if tests("skipped") else ""
        print(f"{len(tests('passed') - failed)} passed, {len(failed)} failed{skipped}")
