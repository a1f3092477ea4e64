"""Uploading against rclone, and how listing and cleanup grow."""
import contextlib
import os
import shutil

import forge
import stores
from measure import compare, run

MIB = 1 << 20


def upload(tw):
    def contender(argv_for, peaks):
        def measure():
            bucket = stores.Bucket(server).configure(tw)
            shutil.rmtree(tw.state / "receipts", ignore_errors=True)
            os.sync()
            milliseconds, peak = run(argv_for(bucket), env={**tw.env, **remote})
            assert len(bucket.keys()) == sum(path.is_file() for top in ("evidence", "index")
                                             for path in (tw.state / top).rglob("*"))
            shutil.rmtree(server.folder / "data" / bucket.name)
            peaks.append(peak)
            return milliseconds
        return measure

    def rclone(*flags):
        return lambda bucket: ["rclone", "copy", "--config", "/dev/null", *flags, "--include",
                               "/{evidence,index}/**", tw.state, f":s3:{bucket.name}"]

    def race(title):
        ours, theirs = [], []
        run(tw.argv("index"), env=tw.env)
        for name, flags in [("rclone", []), ("rclone --transfers 8", ["--transfers", "8"])]:
            compare(title, "ms", None if flags else 1,
                    {"upload": contender(lambda _: tw.argv("upload"), ours),
                     name: contender(rclone(*flags), theirs)}, rounds=3)
        print(f"{title}, peak memory: upload {max(ours):.0f} MiB (target 64), "
              f"rclone {max(theirs):.0f} MiB")

    evidence = tw.state / "evidence"
    with contextlib.closing(stores.Server("minio", tw.program.parent, tw.folder)) as server:
        remote = {"RCLONE_S3_PROVIDER": "Minio", "RCLONE_S3_ENV_AUTH": "true",
                  "RCLONE_S3_ENDPOINT": f"http://127.0.0.1:{server.port}"}
        forge.bundle(tw, files={f"network/nic.{n:04}.pcapng.zst": [os.urandom(MIB)] * 256
                                for n in range(8)})
        race("One bundle of 2 GiB")
        shutil.rmtree(evidence)
        shutil.rmtree(tw.state / "index")
        for n in range(1000):
            forge.bundle(tw, age=n, files={"network/nic.0000.pcapng.zst": os.urandom(20000)})
        race("1,000 small bundles")


def many(tw):
    def measure(count):
        for n in range(count):
            forge.bundle(tw, name=f"vm{n % 100}", age=forge.DAY + n, size=10, signed=False)
        os.sync()
        tw.config.write_text("")
        figures = {"list": run(tw.argv("list"), env=tw.env),
                   "cleanup, nothing due": run(tw.argv("cleanup"), env=tw.env)}
        tw.config.write_text("[retention]\nraw = 1s\n")
        figures["cleanup, all due"] = run(tw.argv("cleanup"), env=tw.env)
        assert not os.listdir(tw.state / "evidence")
        return figures

    small, large = measure(10000), measure(100000)
    for name in small:
        print(f"{name}: 10,000 bundles {small[name][0]:.0f} ms, 100,000 {large[name][0]:.0f} ms; "
              f"ratio {large[name][0] / small[name][0]:.1f} (linear is 10); "
              f"peak memory {small[name][1]:.0f} and {large[name][1]:.0f} MiB")
