"""Reading a run's index with other people's tools, and searching the indexes."""
import json

from network import sh


def index_path(tw, bundle):
    [path] = tw.state.glob(f"index/*/{bundle.id.replace('/', '_')}.jsonl.zst")
    return path


def index_rows(tw, bundle):
    return list(map(json.loads, sh("zstd", "-dc", index_path(tw, bundle)).splitlines()))


def found(tw, *args, status=0):
    return sorted({match["run"] for match in tw.json("search", *args, status=status)["matches"]})
