"""What the lab's web servers hold: packages, a repository, pages, and the sample's second stage."""
import gzip
import hashlib
import lzma
import pathlib
import random
import shutil
import struct
import time
import zipfile
import zlib

from network import sh

WHEEL = "greeting-1.0-py3-none-any.whl"
PAGES = ["http://news.example/", "https://shop.example/", "http://wiki.example/",
         "https://www.news.example/"]


def noise(size):
    """Has the entropy of ciphertext, but repeats, so that a kept capture stays small."""
    return (random.Random(size).randbytes(4096) * (size // 4096 + 1))[:size]


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def apt_repository(root):
    control = ("Package: greeting\nVersion: 1.0\nArchitecture: amd64\n"
               "Maintainer: Lab <lab@apt.example>\nDescription: prints its arguments\n")
    tree = put(root / "tree/DEBIAN/control", control).parents[1]
    put(tree / "usr/bin/greeting", pathlib.Path("/bin/echo").read_bytes()).chmod(0o755)
    package = put(root / "debian/pool/main/g/greeting/greeting_1.0_amd64.deb", b"")
    sh("dpkg-deb", "--build", tree, package)
    shutil.rmtree(tree)
    data = package.read_bytes()
    index = (f"{control}Filename: {package.relative_to(root / 'debian')}\nSize: {len(data)}\n"
             f"SHA256: {hashlib.sha256(data).hexdigest()}\n").encode()
    release = ("Suite: bookworm\nComponents: main\nArchitectures: amd64\n"
               f"Date: {time.strftime('%a, %d %b %Y 00:00:00 UTC', time.gmtime())}\nSHA256:\n")
    for name, data in {"Packages": index, "Packages.xz": lzma.compress(index),
                       "Packages.gz": gzip.compress(index)}.items():
        put(root / "debian/dists/bookworm/main/binary-amd64" / name, data)
        release += f" {hashlib.sha256(data).hexdigest()} {len(data)} main/binary-amd64/{name}\n"
    put(root / "debian/dists/bookworm/Release", release)


def pip_index(root):
    with zipfile.ZipFile(put(root / "packages" / WHEEL, b""), "w") as wheel:
        wheel.writestr("greeting.py", "print('hello from pip')\n" + "# A long module.\n" * 500)
        for name, text in {"METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
                           "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
                           "RECORD": ""}.items():
            wheel.writestr(f"greeting-1.0.dist-info/{name}", text)
    for index, files in {"simple": "https://files.pip.example", "forge": ""}.items():
        put(root / index / "greeting/index.html",
            f'<!DOCTYPE html><a href="{files}/packages/{WHEEL}">{WHEEL}</a>')


def git_repository(path):
    git = ["git", "-C", path]
    path.mkdir()
    sh(*git, "init", "--bare", "--initial-branch=main")
    sh(*git, "config", "http.receivepack", "true")
    text = "".join(f"line {number}\n" for number in range(2000))
    sh(*git, "fast-import", input="commit refs/heads/main\ncommitter Lab <lab@git.example> 0 +0000"
       f"\ndata 5\nStart\nM 644 inline README\ndata {len(text)}\n{text}")


def picture(side):
    def chunk(kind, data):
        return struct.pack("!I", len(data)) + kind + data + struct.pack(
            "!I", zlib.crc32(kind + data))
    rows = (b"\0" + noise(side * 3)) * side
    head = struct.pack("!IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return (b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head)
            + chunk(b"IDAT", zlib.compress(rows, 0)) + chunk(b"IEND", b""))


def pages(root):
    put(root / "index.html", """<!DOCTYPE html><title>A page</title>
<link rel=stylesheet href=/style.css><script src=//scripts.example/library.js></script>
<h1>Today</h1><img src=/logo.png><img src=//images.example/photo.png>
<img src=//images.example/thumbnail><script src=/page.js></script>
<form method=post><input name=email><input name=password type=password><button>Sign in</button>
</form>""" + "<p>Some news." * 300)
    put(root / "style.css", "@font-face { font-family: own; src: url(//fonts.example/own.woff2) }"
                            "h1 { font-family: own, serif }")
    put(root / "library.js", "".join(f"function f{n}() {{ return {n} }}\n" for n in range(300)))
    put(root / "page.js", "window.done = fetch('/api/seen', {method: 'POST', body: f7()})"
                          ".then(() => fetch('/items.json')).then(reply => reply.json())")
    put(root / "items.json", '["one", "two"]')
    # Only the format's signature is real. The browser fetches it all before it finds that out.
    put(root / "own.woff2", b"wOF2\0\1\0\0" + noise(12000))
    for name, side in {"logo.png": 32, "photo.png": 64, "thumbnail": 24, "favicon.ico": 16}.items():
        put(root / name, picture(side))


def second_stage(root):
    put(root / "install.sh", "#!/bin/sh\necho 'the second stage ran'\n")
    put(root / "payload.bin", noise(96 * 1024))
