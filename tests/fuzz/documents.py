"""Sound settings, definitions, notes and replies, for seeds.py."""
import json
import pathlib
import struct

ROOT = pathlib.Path(__file__).resolve().parents[2]
RUN = "20010101T000000Z-00000000"
TIME = "2001-01-01T00:00:00.000Z"


def kept(pattern):
    return [path.read_bytes() for path in sorted(ROOT.glob(f"tests/formats/*/{pattern}"))]


CONFIGS = [*kept("etc/tapwitness.conf"),
           *(b"[job a]\npolicy = p\nip = 10.0.0.2\nimage_sha256 = %064d\n%s" % (0, rest)
             for rest in (b"image = i\nbridge = b\nkernel = k\nparallel = 3\nsamples = s\n",
                          b"hypervisor = proxmox\nguests = 100 101\nsnapshot = s\n")),
           b"[notify]\nurl = https://a.example/b?c\nsecret_file = s\nlink_expires = 1h\n",
           b"[timestamp]\nurl = http://[::1]:8/b\nca_file = c\ntimeout = 1s\n",
           "[guest 'a b']\r\nIP = ::1 ; c\r\nnetns = n\r\n".encode("utf-16")]
POLICIES = [*kept("etc/*.policy"), b"[egress]\nallow = tcp a.example:1-9\nrate_limit = 5pps\n"
            b"allow = udp a.example:53 label = a private\nipv6 = on\ndhcp = none\n"
            b"[gateway]\nread_file = names\nupstream = [::1]:53\n",
            b"[expected]\nname = *.A.example. b.example:443\nfile = names\nbuiltin = debian\n"
            b"address = 203.0.113.0/24, [2001:db8::7]:80 fd00::/8\n"]
SEGMENTS = kept("state/evidence/*/*/network/*.zst")
CREDENTIALS = (b"[profile a]\nregion = r\n s\n[DEFAULT]\naws_security_token: # d\n"
               b"[default]\naws_access_key_id = a\n"
               b"aws_secret_access_key = b\naws_session_token = 'c'\n")
PLANS = [b"tapwitness.selfcheck=open=tcp:10.0.0.1:80,closed=udp:[fd00::1]:53,closed=icmp:fd00::1,"
         b"resolver=10.0.0.2,router=fe80::1,nonce=0123456789abcdef",
         b"# a\nopen = dns:10.0.0.2:5353:a.example.\nclosed = proxy:10.0.0.3:a.example:443\n"
         b"closed = proxy:[::1]:8:[::2]:80\nnonce = 0123456789abcdef\n"]

MICROVM = (b"machine: microvm\nnet0: model=virtio,macaddr=02:00:00:00:00:01,bridge=b\nagent: 1\n"
           b"args: -device vhost-vsock -fw_cfg string=a\nserial1: /dev/ttyS0\nvga: qxl\n"
           b"nameserver: 10.0.0.1 ::1\nipconfig0: ip6=fd00::2/64,gw6=fd00::1\n")
STORAGES = b"dir: local\n\tpath /var/lib/vz\n\tcontent snippets\n\nnfs: far\n\tpath /mnt/far\n"
DOMAIN = b"""<domain xmlns:qemu='q'><name>a</name><metadata><a>b</a></metadata><!-- c -->
<os><cmdline>token=&lt;&#10;</cmdline></os><devices><interface type='bridge'><target dev='t0'/>
<mac address='02:00:00:00:00:01'/><ip address='10.0.0.2'/><filterref>
<parameter name='IP' value='10.0.0.3'/></filterref></interface><interface type='network'>
<target dev='t1'/></interface><serial type='unix'><source mode='bind' path='/a'/></serial>
<console type='pty'><target type='virtio'/><log file='/b'/></console><serial type='tcp'/><vsock/>
<channel><target name='org.qemu.guest_agent.0'/></channel><graphics passwd='a'/></devices>
<qemu:commandline><qemu:arg value='secret'/><qemu:env value='a'/></qemu:commandline></domain>"""


def state(expires, **manifest):
    manifest = {"format": 1, "name": "vm", "run": RUN, "ended": TIME, **manifest}
    receipt = {"format": 1, "sha256": "@", "stored": TIME, "expires": expires, "files": 3,
               "location": f"http://127.0.0.1/bucket/evidence/vm/{RUN}/", "locked_until": TIME}
    hold = {"format": 1, "reason": "a", "time": TIME, "store": "pending"}
    progress = {"kind": "dropped", "name": "network/a", "bytes": 1, "stored": TIME}
    return "\0".join([json.dumps(manifest), "@  manifest.json\n@  network/a\n",
                      json.dumps(receipt), json.dumps(hold), json.dumps(progress)]).encode()


STATES = [state(None, completeness="complete", dropped_segments={"network/a": {}}),
          state("2001-01-02T03:04:05+01:00", completeness="failed")]


def element(name, *inside, **children):
    text = "".join([*inside, *(element(key, value) for key, value in children.items())])
    return f"<{name}>{text}</{name}>"


def reply(status, body):
    return struct.pack("!H", status) + f"Mon, 01 Jan 2001 00:00:00 GMT\0 {body}\0".encode()


def pages(root, entry, **markers):
    item = element(entry, Key=f"evidence/vm/{RUN}/a%2Fb+c", Size="1", LastModified=TIME,
                   Initiated=TIME, VersionId="v", UploadId="u")
    return (reply(200, element(root, item, EncodingType="url", IsTruncated="true", **markers))
            + reply(200, element(root, item)))


LISTINGS = [
    b"\0" + pages("ListBucketResult", "Contents", NextContinuationToken="a"),
    b"\1" + pages("ListVersionsResult", "DeleteMarker", NextKeyMarker="a", NextVersionIdMarker="b"),
    b"\2" + pages("ListMultipartUploadsResult", "Upload", NextUploadIdMarker="a"),
    *(b"\0" + 2 * reply(status, element("Error", Code=code, Message="SECRETKEY\n", Region="r"))
      for status, code in ((403, "AccessDenied"), (400, "AuthorizationHeaderMalformed"),
                           (503, "SlowDown"), (200, "InternalError"))),
    *(b"\0" + reply(status, "<?xml?><html><title>SECRETKEY\x1b</title>") for status in (200, 413))]

LIFECYCLE = element("LifecycleConfiguration", *(
    element("Rule", *parts, ID=name, Status="Enabled") for name, *parts in [
        ("a", element("Filter", Prefix="evidence/"), element("Expiration", Days="400"),
         element("NoncurrentVersionExpiration", NoncurrentDays="1")),
        ("b", element("Prefix", "e"), element("Expiration", Date=TIME),
         element("Transition", Days="3", StorageClass="GLACIER")),
        ("tapwitness-exports", element("Filter", element("And", element("Tag", Key="k"),
                                                         Prefix="exports/")),
         element("AbortIncompleteMultipartUpload", DaysAfterInitiation="7"))])).encode()


def json_lines(*rows):
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows).encode()


KEY = "MCowBQYDK2VwAyEA" + "A" * 43 + "="
ROTATIONS = [{"old_key": KEY, "new_key": KEY, "signature": "A" * 86 + "=="}]
LEDGER = json_lines(*(
    {"ledger": "0" * 16, "seq": seq, "previous": None, "time": TIME, "event": event,
     "run": f"vm/{RUN}", "sha256": "1" * 64, "raw_seconds": 9, "key_rotations": ROTATIONS}
    for seq, event in [(1, "armed"), (2, "sealed"), (2, "retention"), (9, "deleted")]))
INDEXES = [json_lines(*({"kind": kind, "value": value, "source": "flow", "port": 1, "time": TIME}
                        for kind, value in [("name", "a.example"), ("address", "::1"),
                                            ("url", "http://a:80?b#c"), ("left_out", "flows")])),
           bytes(8) + json_lines(ROTATIONS) + struct.pack("<I", len(json_lines(ROTATIONS)))
           + b"0" * 64 + bytes(64)]
TERMS = [term.encode() for term in (
    "*.a[.]example.", "10.0.0.0/8", "[::]/0", "a=b", "hxxps://a:443/b", "tcp/1", "finding:scan",
    f"date=2001-01-01/v_m_{RUN}.addendum-001.jsonl.zst", f"{1:012}-{0:016}.tsr")]
