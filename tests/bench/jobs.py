"""Our own share of a job, beside the same guest booted by hand."""
import json
import statistics
import subprocess
import tarfile

import measure
import network
from network import sh
from sandbox import Sandbox

SAMPLE = "#!/bin/sh\necho hello\n"


def by_hand(box, boot):
    """The least glue that gets the results: no hash, no containment and no evidence."""
    folder = box.folder
    sh("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", box.keys["image"], folder / "top")
    sh("tar", "-C", folder / "given", "-cf", folder / "in", "command", "seconds", "sample")
    (folder / "out").write_bytes(b"")
    sh("truncate", "-s", "64M", folder / "out")
    disks = [word for name, more, device in (
        ("top", "format=qcow2", "bootindex=1"),
        ("in", "format=raw,readonly=on", "serial=tapwitness-sample"),
        ("out", "format=raw", "serial=tapwitness-results")) for word in (
            "-drive", f"file={folder / name},{more},if=none,id={name},cache=unsafe",
            "-device", f"virtio-blk-pci,drive={name},{device}")]
    sh("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot", "-display", "none",
       "-machine", "q35,accel=tcg", "-m", "512", "-device", "virtio-rng-pci", *disks, *boot,
       "-serial", f"file:{folder}/console", "-netdev", "tap,id=n,ifname=tap0,script=no",
       "-device", "virtio-net-pci,netdev=n,romfile=")
    with tarfile.open(folder / "out") as results:
        assert results.extractfile("results/stdout").read() == b"hello\n"


def compare(box, title, boot, rounds):
    own = []

    def job():
        answers = []
        whole = measure.timed(lambda: answers.append(box.tw("job", "run", "box", sample).stdout))
        summary = json.loads(answers[0])
        bundle = box.tw.bundle(box.tw.state / "evidence/box" / summary["run"])
        own.append(whole - bundle.manifest["job"]["guest_milliseconds"])
        return whole

    sample = box.sample(SAMPLE)
    job()
    first = own.pop()
    whole, hand = zip(*((job(), measure.timed(lambda: by_hand(box, boot))) for _ in range(rounds)))
    peer = {"by hand": statistics.median(hand)}
    measure.show(f"{title}, all but the guest's own time", "ms", 0.1,
                 {"ours": statistics.median(own), **peer})
    measure.show(f"{title}, the same when the image is hashed", "ms", None, {"ours": first, **peer})
    measure.show(f"{title}, from end to end", "ms", 1.1, {"ours": statistics.median(whole), **peer})


def jobs(tw):
    build, box = tw.program.parent, Sandbox(tw)
    (box.folder / "given/sample").mkdir(parents=True)
    for name, text in (("command", 'sh "$SAMPLE"'), ("seconds", "50"), ("sample/a", SAMPLE)):
        (box.folder / "given" / name).write_text(text)
    network.ip("tuntap add tap0 mode tap", "link set tap0 up master br0")
    with subprocess.Popen(["dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null",
                           "--no-resolv", "--pid-file=", "--leasefile-ro", "--no-ping",
                           "--user=root", "--dhcp-range=198.18.0.100,198.18.0.200"]) as leases:
        try:
            box.use_linux(build / "guest")
            box.configure(memory="512MiB", ring_size="64MiB")
            compare(box, "A job in the small guest", [
                word for key in ("kernel", "initrd") for word in (f"-{key}", box.keys[key])
            ] + ["-append", box.keys["cmdline"]], measure.ROUNDS)

            image = (build / "debian/disk").resolve()
            box.configure(image=image, image_sha256=sh("openssl", "sha256", "-r", image)[:64],
                          kernel=None, initrd=None, cmdline=None, timeout="5m")
            compare(box, "A job in the Debian guest", ["-device", "VGA"], 5)
        finally:
            leases.kill()
