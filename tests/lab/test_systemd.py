"""The installed product and its units under a real systemd, booted as PID 1 of a container."""
import contextlib
import os
import re
import subprocess
import sys

import pytest

import stores
from network import sh

UNIT = f"""[Unit]
SuccessAction=exit-force
FailureAction=exit-force
Wants=systemd-journald.service sysinit.target
After=sysinit.target
[Service]
Type=oneshot
ExecStart={sys.executable} -B /lab/under_systemd.py
ExecStopPost=journalctl --no-pager -n 15
StandardOutput=append:/out/log
"""
BOOT = """
echo $$ > "$1/cgroup.procs"
exec unshare -m -C -p -f --mount-proc --kill-child sh -c '
    mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs tmpfs /run
    SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 exec systemd-nspawn -q -D / --volatile=yes -M tapwitness \
        --register=no --keep-unit --link-journal=no --console=pipe \
        --capability=CAP_NET_ADMIN,CAP_BPF,CAP_PERFMON --system-call-filter=bpf \
        --bind-ro="$1/units:/etc/systemd/system" --bind-ro="$1/root/usr/local:/usr/local" \
        --bind-ro="$2:/lab" --bind="$1/out:/out" \
        -b systemd.unit=test.service systemd.mask=systemd-firstboot.service' - "$2" "$3"
"""


@pytest.mark.once
def test_under_a_real_systemd(build, checkout, folder, control_group, cleanup):
    sh("make", "-C", checkout, "--assume-old=all", "install", f"BUILD={build}",
       f"DESTDIR={folder}/root", "PREFIX=/usr/local", env={"PATH": os.environ["PATH"]})
    for name in ("units", "out"):
        (folder / name).mkdir()
    (folder / "units/test.service").write_text(UNIT)
    bucket = stores.Bucket(cleanup.enter_context(contextlib.closing(stores.Server("minio", build))))
    bucket.put("samples/" + "0" * 64)
    (folder / "out/s3.conf").write_text(
        f"[s3]\nendpoint = http://127.0.0.1:{bucket.server.port}\nbucket = {bucket.name}\n")
    (folder / "out/aws").write_text(f"[default]\naws_access_key_id = {stores.KEY_ID}\n"
                                    f"aws_secret_access_key = {stores.SECRET}\n")
    (folder / "units/tapwitness-upload.service.d").mkdir()
    (folder / "units/tapwitness-upload.service.d/key.conf").write_text(
        "[Service]\nLoadCredential=aws_credentials:/out/aws\n")
    boot = subprocess.run(["sh", "-c", BOOT, "-", control_group, folder, checkout / "tests/lab"],
                          stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200)
    log = "".join(path.read_text() for path in folder.glob("out/log"))
    assert re.findall(r"(?m)^ok (.*)$", log) == [
        "veto", "own unit", "restart", "sealed", "detached in another namespace", "cleanup",
        "stored and expired", "indexed and stamped by their units", "expired in the store",
        "freed a full disk", "salvaged in a unit",
        "a job by its path unit", "a job killed with its unit", "posted by its path unit",
        "a job recovered by the cleanup unit"
    ], log + boot.stdout[-2000:] + boot.stderr
    assert sum(key.endswith("SHA256SUMS") for key in bucket.keys()) == 7
