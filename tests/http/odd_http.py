"""Odd and hostile HTTP messages with what must be found in them, and mutations of those."""
import random
import subprocess

REQUEST, RESPONSE, LENIENT, ANSWERS_HEAD = 0, 1, 2, 4
WATCHED = RESPONSE | LENIENT
GET, POST, OK = "GET / HTTP/1.1\r\n", "POST / HTTP/1.1\r\n", "HTTP/1.1 200 OK\r\n"
CHUNKED, SEEN_CHUNKED = "Transfer-Encoding: chunked\r\n", "[Transfer-Encoding=chunked]"
CHUNKS, SEEN_CHUNKS = OK + CHUNKED + "\r\n", SEEN_CHUNKED + "<200 1.1 chunked>"
KEEP, CLOSE = "|keep, 0 unread", "|close, 0 unread"
NOT_HTTP = "|the first line is not HTTP"
BAD_HEADER = "|a header has characters that it may not have"
BAD_CHUNK = "|a chunk is malformed"
UNCLEAR = "|it is not clear where the body ends"
TOO_LONG = "|a head, a chunk's line or the trailers are longer than 80 KiB"

CASES = [
    (WATCHED, "HTTP/1.1 204 OK\r\r\nA: b\rc\r\n\r\n", "[A=b c]<204 1.1>" + KEEP),
    # First lines.
    (REQUEST, GET + "\r\nGET", "<GET / 1.1>|keep, 3 unread"),
    (REQUEST, "\r\n\n\rGET  /\xe9|{  HTTP/1.0\n\n", r"<GET /\xe9|{ 1.0>" + CLOSE),
    (REQUEST, "GET /\r\n\r\n", "<GET / 0.9>" + CLOSE),
    (REQUEST, "GET / HTTP/7.3\r\n\r\n", "<GET / 7.3>" + KEEP),
    (REQUEST, "M-SEARCH * HTTP/1.1\r\n\r\n", "<M-SEARCH * 1.1>" + KEEP),
    (REQUEST, "SOURCE / HTTP/1.1\r\n\r\n", "<SOURCE / 1.1>" + KEEP),
    (REQUEST, "CONNECT a:1 HTTP/1.1\r\nContent-Length: 1\r\n\r\nx",
     "[Content-Length=1]<CONNECT a:1 1.1 length=1>|keep, 1 unread"),
    *((REQUEST, line + "\r\n\r\n", NOT_HTTP) for line in (
        "QUERY / HTTP/1.1", "PRI * HTTP/2.0", "FLUSH / HTTP/1.1", "GETS / HTTP/1.1",
        "get / HTTP/1.1", "GET / RTSP/1.0", "SOURCE / ICE/1.0", "GET / HXXX/1.1", "GET",
        "GET / HTTP/1.10", "GET / HTTP/1.1 ", " GET / HTTP/1.1", "GET /\rx HTTP/1.1")),
    (REQUEST, "\x16\x03\x01", NOT_HTTP),
    (RESPONSE, "SSH-", NOT_HTTP),
    (RESPONSE, "HTTP/1.1   200\n\nbody", "<200 1.1>body" + CLOSE),
    (RESPONSE, "HTTP/3.0 7 \x00\r\n\r\n", "<7 3.0>" + CLOSE),
    *((RESPONSE, line + "\r\n\r\n", NOT_HTTP) for line in (
        "HTTP/1.1 1000", "HTTP/1.1 20x", "HTTP/1.1 ", "HTTP/1.1", "HTTP/1.1 200 a\rb")),

    # Fields.
    (REQUEST, GET + "A b: c\nD:\r\n e\r\n\tf \r\nG:\r\n\r\n",
     r"[A b=c][D=e\x09f ][G=]<GET / 1.1>" + KEEP),
    (REQUEST, GET + " A: b\r\n\r\n", "[ A=b]<GET / 1.1>" + KEEP),
    (REQUEST, GET + "A: b\x00c\r\n\r\n", "[A=b]" + BAD_HEADER),
    (LENIENT, GET + "A: b\x00c\r\n\r\n", r"[A=b\x00c]<GET / 1.1>" + KEEP),
    (LENIENT, GET + "Host: a\rb\r\n\r\n", "[Host=a]" + BAD_HEADER),
    (LENIENT, GET + "Host: cut.exa", "[Host=cut.exa]|cut"),
    *((LENIENT, GET + line, BAD_HEADER) for line in (": a\r\n", "A\r\n", "A\x00", "\tA", "\rA")),
    (LENIENT, GET + "A" * 81920, TOO_LONG),
    (LENIENT, GET + "Connection: " + "," * 9000 + "\r\n\r\n",
     f"[Connection={',' * 9000}]<GET / 1.1>" + KEEP),
    (REQUEST, GET + "Connection: a,\tCLOSE\t\r\n\r\n",
     r"[Connection=a,\x09CLOSE\x09]<GET / 1.1>" + CLOSE),
    (REQUEST, "GET / HTTP/1.0\r\nProxy-Connection: keep-alive\r\n\r\n",
     "[Proxy-Connection=keep-alive]<GET / 1.0>" + KEEP),
    (REQUEST, GET + "Connection: upgrade\r\nUpgrade: a\r\n\r\nx",
     "[Connection=upgrade][Upgrade=a]<GET / 1.1>|keep, 1 unread"),

    # Lengths.
    (LENIENT, POST + "Content-Length : 02\t\r\n\r\nabc",
     r"[Content-Length =02\x09]<POST / 1.1 length=2>ab|keep, 1 unread"),
    (REQUEST, POST + "Content-Length: 2\r\n\r\na", "[Content-Length=2]<POST / 1.1 length=2>a|cut"),
    *((LENIENT, f"{POST}Content-Length: {value}\r\n\r\n", f"[Content-Length={value}]" + UNCLEAR)
      for value in ("", "+1", "1 1", "1,1", "0x1", 2 ** 64 - 2, 2 ** 64 + 1)),
    (RESPONSE, OK + "Content-Length: 1\r\n" * 2 + "\r\n", "[Content-Length=1]" * 2 + UNCLEAR),
    (WATCHED, OK + "Content-Length: 1\r\n" * 2 + "\r\n",
     "[Content-Length=1]" * 2 + "<200 1.1 length=1>|cut"),
    (WATCHED, OK + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
     "[Content-Length=1][Content-Length=2]" + UNCLEAR),
    *((mode, start + "Content-Length: 9\r\n" + CHUNKED + "\r\n0\r\n\r\n",
       "[Content-Length=9]" + SEEN_CHUNKED + end) for mode, start, end in (
        (REQUEST, POST, UNCLEAR), (LENIENT, POST, UNCLEAR), (RESPONSE, OK, UNCLEAR),
        (WATCHED, OK, "<200 1.1 length=9 chunked>" + KEEP))),
    *((RESPONSE, f"{OK}Transfer-Encoding: {value}\r\n\r\n0\r\n\r\n",
       f"[Transfer-Encoding={value}]<200 1.1 chunked>" + KEEP)
      for value in ("gzip, Chunked", "chunked,chunked", "chunked ")),
    *((RESPONSE, f"{OK}Transfer-Encoding: {value}\r\n\r\n0",
       f"[Transfer-Encoding={value}]<200 1.1 coded>0" + CLOSE)
      for value in ("chunked, gzip", "chunked,", "", "xchunked")),
    *((RESPONSE, f"HTTP/1.1 {status} \r\nContent-Length: 1\r\n\r\nx",
       f"[Content-Length=1]<{status} 1.1 length=1>|keep, 1 unread")
      for status in (100, 101, 150, 204, 304)),
    (RESPONSE | ANSWERS_HEAD, CHUNKS + "x", SEEN_CHUNKS + "|keep, 1 unread"),

    # Chunks.
    (RESPONSE, CHUNKS + '01 ; a="\r\nx\r\nA\t\r\n0123456789\r\n0;\r\nContent-Length: z\n\n',
     SEEN_CHUNKS + "x0123456789" + KEEP),
    (RESPONSE, CHUNKS + "1\r\nx\x00\x000\r\n\r\n", SEEN_CHUNKS + "x" + BAD_CHUNK),
    (WATCHED, CHUNKS + "1\r\nx\x00\x000\r\n\r\n", SEEN_CHUNKS + "x" + KEEP),
    (WATCHED, CHUNKS + "2\r\nx", SEEN_CHUNKS + "x|cut"),
    *((WATCHED, CHUNKS + line, SEEN_CHUNKS + BAD_CHUNK) for line in (
        "1\n", "1;a\n", "\r\n", " 1", "-1", "0x1\r\n", "1\rx", "f" * 16 + "\r\n",
        "1" + "0" * 16 + "\r\n")),
    (WATCHED, CHUNKS + "1;" + "a" * 81920, SEEN_CHUNKS + TOO_LONG),
    (WATCHED, CHUNKS + "0\r\n" + "A: b\r\n" * 14000, SEEN_CHUNKS + TOO_LONG),
    (RESPONSE, CHUNKS + "1\r\nx\r\n" * 30000 + "0\r\n\r\n", SEEN_CHUNKS + "x" * 30000 + KEEP),
]
PIECES = [*"\r\n \t\x00\x7f\xff,;:019af-", "\r\n", "\r\n\r\n", "\r\n ", "chunked", "close",
          "keep-alive", "0\r\n\r\n", CHUNKED, "Content-Length: 3\r\n", "Connection: close\r\n",
          "Connection: keep-alive\r\n", "Transfer-Encoding: gzip\r\n", "Upgrade: a\r\n"]


def mutations(count):
    """The same ones each time, as pairs of flags and text."""
    dice = random.Random(0)
    short = [(mode, text) for mode, text, _ in CASES if len(text) < 200]
    for _ in range(count):
        mode, text = dice.choice(short)
        for _ in range(dice.randint(1, 3)):
            at = dice.choice([dice.randint(0, len(text)), text.find("\n") + 1])
            other = dice.choice(short)[1]
            piece = dice.choice([dice.choice(PIECES), "", other[other.find("\n") + 1:]])
            text = text[:at] + piece + text[at + dice.choice([0, 0, 1, 4]):]
        yield mode ^ dice.choice([0, LENIENT, ANSWERS_HEAD]), text


def transcripts(build, cases, step=0):
    data = b"".join((len(text) + 2).to_bytes(4, "big") + bytes([mode, step])
                    + text.encode("latin-1") for mode, text in cases)
    lines = subprocess.run([build / "http-transcript"], input=data, stdout=subprocess.PIPE,
                           check=True, timeout=300).stdout.decode().splitlines()
    assert len(lines) == len(cases)
    return lines


def differences(cases, ours, theirs):
    return [row for row in zip(cases, ours, theirs) if row[1] != row[2]][:5]
