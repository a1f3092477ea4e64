"""The results disk is the guest's to write, and nothing on it is believed."""
import pytest

from verdicts import reasons


def test_only_plain_files_are_kept_and_under_names_of_ours(tw, box):
    summary, bundle = box.run("""report(
        ('results/../../manifest.json', b'1'), ('results//etc/passwd', b'2'),
        ('results/a\\n\\x1b[2J\\udcff', b'3'), ('results/twice', b'4'), ('results/twice', b'5'),
        ('results/' + 'n' * 5000, b'6'), ('results/.', b'7'), ('/etc/shadow', b'x'),
        ('results/link', b'', {'type': tarfile.SYMTYPE, 'linkname': '/etc/shadow'}),
        ('results/hard', b'', {'type': tarfile.LNKTYPE, 'linkname': 'started'}),
        ('results/disk', b'', {'type': tarfile.BLKTYPE}),
        ('results/root', b'8', {'mode': 0o4755}))""")
    job = bundle.check().manifest["job"]
    kept = list((bundle.path / "results").iterdir())
    assert sorted(path.read_bytes() for path in kept) == [b"%d" % n for n in range(1, 9)]
    assert not any(path.is_symlink() or path.stat().st_mode & 0o7111 for path in kept)
    assert job["results_left_out"] == 4 and summary["job"]["outcome"] == "reported"
    shown = tw("report", "box", "--all").stdout
    assert "\x1b" not in shown and "4 other members left out" in shown


def test_there_is_a_limit_to_the_number_of_files(box):
    _, bundle = box.run("report(*((f'results/{n}', b'x') for n in range(300)))")
    job = bundle.check().manifest["job"]
    assert (len(job["results"]), job["results_left_out"]) == (256, 44)


SPARSE = ("{'pax_headers': {'GNU.sparse.size': str(1 << 40), "
          "'GNU.sparse.map': f'{(1 << 40) - 1},1'}}")


@pytest.mark.parametrize("text, kept", [
    ("report(('results/a', b'1'), ('results/big', bytes(1 << 20)))", 1),
    (f"report(('results/a', b'1'), ('results/sparse', b'x', {SPARSE}))", 1),
    ("write(archive(('results/a', b'1')))", 1),
    ("write(bytes(range(256)) * 99)", 0),
    ("import gzip; write(gzip.compress(archive(('status', b'0'))))", 0),
    ("report(status=b'fine')", 0),
    ("report(status=b'256')", 0),
], ids=["too large", "sparse", "no status", "noise", "compressed", "word", "number"])
def test_results_that_are_not_whole_are_no_report(box, text, kept):
    box.configure(results_size="128KiB")
    summary, bundle = box.run(text, status=3)
    job = bundle.check().manifest["job"]
    assert (job["stage"], job["exit_status"], len(job["results"])) == ("results", None, kept)
    assert summary["verdict"] == "not analysed" and "results_size" in reasons(summary)
