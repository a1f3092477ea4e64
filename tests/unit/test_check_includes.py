"""scripts/check-includes, on small trees that break one rule each."""
import subprocess

import pytest


def check(checkout, folder, includes):
    for source, header in includes.items():
        for path in (folder / source, folder / header):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        (folder / source).write_text(f'#include "{header}"\n')
    return subprocess.run([checkout / "scripts/check-includes"], cwd=folder, text=True,
                          capture_output=True)


def test_includes_that_point_down_pass(checkout, tmp_path):
    result = check(checkout, tmp_path, {"cli/a.c": "report/b.h", "report/b.c": "report/read/c.h",
                                        "report/read/c.c": "core/d.h", "core/d.c": "core/d.h"})
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("includes, words", [
    ({"core/a.c": "evidence/b.h"}, "core/a.c: may not include evidence/b.h"),
    ({"gateway/a.c": "report/b.h"}, "may not include report/b.h"),
    ({"agent/host/a.c": "agent/supervisor/b.h"}, "may not include agent/supervisor/b.h"),
    ({"capture/recorder/a.h": "capture/host/b.h"}, "may not include capture/host/b.h"),
    ({"core/a.c": "core/config/b.h"}, "may not include core/config/b.h"),
    ({"core/a.c": "core/../cli/b.h"}, "by its path from the top"),
    ({"agent/new/a.c": "core/b.h"}, "agent/new: this folder has no place"),
    ({"core/a.h": "core/b.h", "core/b.h": "core/a.h"}, "a circle"),
    ({"core/a.c": "core/b.h", "core/b.c": "core/c.h", "core/c.c": "core/a.h"}, "a circle")],
    ids=["up", "peers", "subfolder up", "subfolder peers", "into a subfolder", "dots",
         "unknown folder", "circle of headers", "circle of modules"])
def test_a_broken_rule_is_named(checkout, tmp_path, includes, words):
    result = check(checkout, tmp_path, includes)
    assert result.returncode == 1 and words in result.stderr
