"""Runs a guide as its reader would: every `sh` block, unchanged and in order, in one shell.

A `text` block shows part of what the block before it prints. Each of its lines must come in that
order, and "..." stands for anything.
"""
import re

MARK = "--- the end of a block"


def blocks_of(page):
    """Each block of commands, with the lines that it is shown to print."""
    blocks = []
    for kind, body in re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page.read_text()):
        if kind == "sh":
            blocks.append((body, []))
        else:
            assert kind == "text", f"nothing would check a block of {kind!r}"
            blocks[-1][1].extend(filter(None, body.splitlines()))
    return blocks


def follow(page, host):
    blocks = blocks_of(page)
    whole = host.run("".join(f"{commands}echo '{MARK}' $SECONDS\n" for commands, _ in blocks))
    print(whole)
    *outputs, _ = whole.split(MARK)
    assert len(outputs) == len(blocks) > 0
    for (_, shown), output in zip(blocks, outputs):
        printed = iter(output.splitlines())
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            assert any(re.fullmatch(pattern, other) for other in printed), f"{line}\n\n{output}"
