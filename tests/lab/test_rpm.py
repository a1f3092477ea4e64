"""What `make rpm` delivers, by Debian's rpm. Nothing is installed on the machine itself."""
import contextlib
import re

import pytest

from network import sh
from packaged import TRIGGERS, Machine, Packaged, files_in


def without_compiling(build):
    """A macro that packs the programs as they are built. `make test-platforms` compiles them."""
    return f"__make make --assume-old=all BUILD={build}"


@pytest.fixture
def package(build, checkout, folder):
    sh("make", "-C", checkout, "rpm", f"BUILD={folder}/build",
       f"RPMBUILD_FLAGS=--define '{without_compiling(build)}'")
    [source] = folder.glob("build/*.src.rpm")
    [binary] = set(folder.glob("build/*.rpm")) - {source}
    return binary, source


@pytest.mark.once
def test_it_names_what_it_needs(package, checkout):
    binary, source = package
    libraries = sh("make", "-s", "-C", checkout, "HTTP_LIBRARY=llhttp", "names",
                   "--eval=names:; @echo $(LIBRARIES) $(LOADED_LIBRARIES)").split()
    assert sorted(re.findall(r"pkgconfig\((.*)\)", sh("rpm", "-qpR", source))) == sorted(libraries)
    needs = sh("rpm", "-qpR", binary).splitlines()
    assert {"libcurl.so.4()(64bit)", "libseccomp.so.2()(64bit)", "systemd"} <= set(needs)
    scripts = sh("rpm", "-qp", "--scripts", binary)
    assert set(re.findall(r"tapwitness-[\w*.-]+", scripts)) == TRIGGERS
    owners = sh("rpm", "-qp", "--qf", "[%{FILEUSERNAME}:%{FILEGROUPNAME}\n]", binary)
    assert set(owners.split()) == {"root:root"}


@pytest.mark.once
def test_it_installs_records_upgrades_and_leaves_the_evidence(
        package, build, checkout, folder, tap, cleanup):
    binary, source = package
    (folder / "layers").mkdir()
    machine = cleanup.enter_context(
        contextlib.closing(Machine(folder / "layers", folder, checkout)))
    tw = cleanup.enter_context(contextlib.closing(Packaged(machine, folder)))

    def enabled():
        return {path.name for path in machine.root.glob("etc/systemd/system/*.wants/tapwitness*")}

    machine("rm", "-rf", "/etc/tapwitness", "/var/lib/tapwitness")
    machine("rpm", "--install", "--nodeps", binary)
    assert tw("--version").stdout.split()[1] == sh("rpm", "-qp", "--qf", "%{VERSION}", binary)
    assert machine("rpm", "--verify", "--nodeps", "tapwitness") == ""
    assert machine("stat", "-c", "%a %U", "/var/lib/tapwitness") == "755 root\n"
    assert machine("id", "-un", "tapwitness") == "tapwitness\n"
    assert enabled() == TRIGGERS

    supervisor = tw.start()
    machine("systemctl", "--root=/", "disable", "tapwitness-cleanup.timer")
    newer = folder / "newer"
    sh("rpmbuild", "--rebuild", "--nodeps", "--define", f"_topdir {newer}", "--define", "dist .1",
       "--define", without_compiling(build), source)
    machine("rpm", "--upgrade", "--nodeps", *newer.glob("RPMS/*/*.rpm"))
    assert not supervisor.ended() and enabled() == TRIGGERS - {"tapwitness-cleanup.timer"}
    tw.stop()
    tw("verify", "vm", "--require-complete")

    (machine.root / "etc/tapwitness/tapwitness.conf").write_text("[record]\n")
    kept = {name: path.read_bytes() for name, path in files_in(tw.state).items()}
    assert "keys/host.key" in kept
    machine("rpm", "--erase", "tapwitness")
    assert not tw.program.exists() and not enabled()
    assert {name: path.read_bytes() for name, path in files_in(tw.state).items()} == kept
    assert machine("ls", "/etc/tapwitness") == "tapwitness.conf\n"
