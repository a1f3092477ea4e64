"""What `make install` delivers. Nothing is installed on the machine itself."""
import os
import re

import pytest

from network import sh
from packaged import TRIGGERS, files_in


@pytest.fixture
def prefix(build, checkout, folder):
    """Installs under a DESTDIR, and links PREFIX to the result so that its paths resolve."""
    path = folder / "prefix"
    sh("make", "-C", checkout, "--assume-old=all", "install", f"BUILD={build}", f"PREFIX={path}",
       f"DESTDIR={folder}/stage", umask=0o077)
    assert not path.exists()
    path.symlink_to(f"{folder}/stage{path}")
    return path


@pytest.mark.once
def test_install_follows_prefix_and_destdir(prefix, folder):
    files = files_in(prefix.resolve())
    assert len(files) == len(files_in(folder / "stage"))
    assert os.listdir(folder / "stage") == [folder.parts[1]]
    programs = {"sbin/tapwitness", "bin/tapwitness-selfcheck", "share/tapwitness/hooks/proxmox",
                "share/tapwitness/hooks/libvirt", "share/tapwitness/hooks/libvirt-network",
                "sbin/tapwitness-wrap", "sbin/tapwitness-image",
                "share/tapwitness/guest/tapwitness-guest-job"}
    assert {*programs, "lib/sysusers.d/tapwitness.conf", "lib/tmpfiles.d/tapwitness.conf",
            "share/man/man8/tapwitness.8", "share/man/man5/tapwitness.conf.5"} <= set(files)
    for name, path in files.items():
        assert path.stat().st_mode & 0o777 == (0o755 if name in programs else 0o644), name
        assert path.parent.stat().st_mode & 0o777 == 0o755, name
        if not name.startswith(("sbin/", "bin/")):
            assert not re.search(r"/usr/\w+/tapwitness|/stage/", path.read_text()), name


@pytest.mark.once
def test_a_user_can_install_into_a_folder_of_their_own(build, checkout, folder):
    """The tree is mounted where that user can reach it."""
    for name in ("tree", "build", "home"):
        (folder / name).mkdir()
    os.chown(folder / "home", 65534, 65534)
    sh("unshare", "--mount", "sh", "-ec", f"""
        mount --bind {checkout} {folder}/tree; mount --bind {build} {folder}/build
        setpriv --reuid 65534 --regid 65534 --clear-groups make -C {folder}/tree --assume-old=all \
            install BUILD={folder}/build PREFIX={folder}/home/x""")
    assert sh(folder / "home/x/sbin/tapwitness", "--version").startswith("tapwitness ")
    assert f"{folder}/home/x/share/tapwitness/examples" in (
        folder / "home/x/share/man/man8/tapwitness.8").read_text()


@pytest.mark.once
@pytest.mark.parametrize("hypervisor", ["proxmox", "libvirt"])
def test_a_shim_becomes_the_program(prefix, hypervisor):
    (prefix / "sbin/tapwitness").write_text('#!/bin/sh\nprintf "%s|" $PPID "$@"; cat\n')
    out = sh(prefix / "share/tapwitness/hooks" / hypervisor, "a b", "start", input="<domain/>")
    assert out == f"{os.getpid()}|hook|{hypervisor}|a b|start|<domain/>"


@pytest.mark.once
def test_the_example_configuration_is_accepted(prefix, tw):
    for guest in ("9000", "runner-1", "vm1"):
        tw("firewall", "render", "--config", prefix / "share/tapwitness/examples/tapwitness.conf",
           guest)


@pytest.mark.once
def test_the_built_in_lists_are_installed_for_reading(prefix, checkout):
    for name in ("chromium.list", "debian.list"):
        assert ((prefix / "share/tapwitness/expected" / name).read_text()
                == (checkout / "units/expected" / name).read_text())


@pytest.mark.once
def test_the_units_are_sound_and_hardened(prefix):
    units = sorted(prefix.glob("lib/systemd/system/*"))
    assert TRIGGERS < {unit.name for unit in units}
    sh("systemd-analyze", "verify", "--recursive-errors=no", *units,
       env={**os.environ, "MANPATH": str(prefix / "share/man")})
    # That for jobs runs the hypervisor's tools, which would inherit its sandbox.
    for service in prefix.glob("lib/systemd/system/*[!@].service"):
        sh("systemd-analyze", "security", "--offline=true", "--threshold=45", service)


def test_the_pages_and_scripts_pass_their_linters(checkout):
    sh("mandoc", "-Tlint", "-Wwarning", *checkout.glob("man/*"))
    sh("shellcheck", checkout / "units/completion.bash", *checkout.glob("units/hooks/*"))


def verbs_of(tw):
    verbs = re.findall(r"^  (\w.*?) *[A-Z]", tw("--help").stdout, re.M)
    assert {"record", "firewall render"} <= set(verbs)
    return verbs


def flags_of(tw, verb):
    return re.findall(r"^  (--[\w-]+)", tw(*verb.split(), "--help").stdout, re.M)


@pytest.mark.once
def test_the_completion_completes(prefix, tw, folder):
    def complete(*words):
        script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            $(complete -p tapwitness | cut -d' ' -f3) "$1"; printf '%s\\n' "${COMPREPLY[@]}" """
        return sh("/bin/bash", "-c", script,
                  prefix / "share/bash-completion/completions/tapwitness", "tapwitness", *words,
                  cwd=folder, env={"PATH": "/usr/bin:/bin"}).split()

    verbs = verbs_of(tw)
    assert sorted(complete("")) == sorted({verb.split()[0] for verb in verbs})
    for verb in verbs:
        assert complete(*verb.split(), "--") == flags_of(tw, verb)
    assert complete("--state", "stop", "policy", "") == ["check", "explain", "suggest"]
    assert complete("--state", "=", "stop", "veri") == ["verify"]
    assert complete("--st") == ["--state"]
    assert complete("--state", "sta") == ["stage"]
    assert complete("start", "--on-full", "") == ["cut", "continue"]
    assert complete("start", "--on-full", "=", "cu") == ["cut"]
    assert complete("start", "--timeout", "") == []
    assert complete("policy", "check", "tapw") == ["tapwitness.conf"]
    assert "sha256sum" in complete("record", "--", "sha256")
    assert complete("nonsense", "") == []
