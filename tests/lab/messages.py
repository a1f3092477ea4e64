"""DNS, TLS and QUIC messages and capture files, built by hand."""
import contextlib
import hashlib
import hmac
import ssl
import struct

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from packets import ACK, SYN, ip, packed, tcp

QUIC = {1: (1, "38762cf7f55934b34d179ae6a4c80cadccbb7f0a", b"quic ", 0xC0),
        2: (0x6B3343CF, "0dede3def700a6db819381be6e269dcbf9bd2ed9", b"quicv2 ", 0xD0)}


def sized(data, length_bytes):
    return len(data).to_bytes(length_bytes, "big") + data


def dns(name, answer=None, kind=1, ident=7):
    """A question, or with an address its answer."""
    labels = name.encode().split(b".") if isinstance(name, str) else name
    question = b"".join(sized(label, 1) for label in labels) + struct.pack("!xHH", kind, 1)
    record = struct.pack("!HHHI", 0xC00C, kind, 1, 60) + sized(packed(answer), 2) if answer else b""
    return struct.pack("!6H", ident, 0x8180 if answer else 0x100, 1, bool(answer), 0,
                       0) + question + record


def openssl_hello(name, alpn=("h2",)):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(alpn)
    out = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    return out.read()


def codes(text):
    return bytes.fromhex(text.replace(",", ""))


def handshake(name, alpn=b"h2", ciphers="1301", extensions=(), signatures="0403"):
    bodies = {"0000": sized(b"\0" + sized(name, 2), 2), "0010": sized(sized(alpn, 1), 2),
              "000d": sized(codes(signatures), 2), "002b": sized(codes("7a7a,0304,0303"), 1)}
    listed = b"".join(codes(kind) + sized(bodies.get(kind, b""), 2)
                      for kind in extensions or bodies)
    return b"\1" + sized(b"\3\3" + bytes(33) + sized(codes(ciphers), 2) + b"\1\0"
                         + sized(listed, 2), 3)


def records(data, size=16384):
    return b"".join(b"\x16\3\1" + sized(data[at:at + size], 2) for at in range(0, len(data), size))


def crypto(offset, data):
    return b"\6" + struct.pack("!HH", 0x4000 | offset, 0x4000 | len(data)) + data


def initial(frames, version=1, number=0, first_id=b"firstcid", target_id=None):
    def expand(secret, label, size):
        info = struct.pack("!H", size) + sized(b"tls13 " + label, 1) + b"\0\1"
        return hmac.digest(secret, info, hashlib.sha256)[:size]

    code, salt, prefix, form = QUIC[version]
    secret = expand(hmac.digest(bytes.fromhex(salt), first_id, hashlib.sha256), b"client in", 32)
    frames = frames.ljust(1162, b"\0")
    header = (struct.pack("!BI", form, code) + sized(target_id or first_id, 1) + b"\0\0"
              + struct.pack("!HB", 0x4000 | len(frames) + 17, number))
    nonce = (int.from_bytes(expand(secret, prefix + b"iv", 12), "big") ^ number).to_bytes(12, "big")
    sealed = AESGCM(expand(secret, prefix + b"key", 16)).encrypt(nonce, frames, header)
    mask = Cipher(algorithms.AES(expand(secret, prefix + b"hp", 16)),
                  modes.ECB()).encryptor().update(sealed[3:19])
    return bytes([form ^ mask[0] & 15]) + header[1:-1] + bytes([number ^ mask[1]]) + sealed


def connection(target, port, data, source_port=40000, size=1400, start=1000):
    """The client's side: a SYN, and data in segments."""
    return [ip(target, tcp(port, source_port, SYN, start))] + [
        ip(target, tcp(port, source_port, ACK, start + 1 + at, data[at:at + size]))
        for at in range(0, len(data), size)]


def pcap_header(link=1):
    return struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, link)


def pcap_record(frame, number=0):
    return struct.pack("<IIII", 1700000000 + number // 1000, number % 1000 * 1000, len(frame),
                       len(frame)) + frame


def pcap(frames, link=1):
    return pcap_header(link) + b"".join(pcap_record(frame, n) for n, frame in enumerate(frames))
