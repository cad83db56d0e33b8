"""Times the largest pages of `gpuwheel serve`, beside a static file from the same server.

python benchmarks/pages.py
"""

import statistics
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from gpuwheel.runner.pages.render import job_id
from gpuwheel.runner.store.records import Annotation, StepRecord, TestTally
from gpuwheel.runner.store.runs import Store

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.stored_runs import job, record, serving_runs


def fill(store):
    """Return the job that has the long log."""
    for number in range(9_999):
        record(store, [], f"Change {number}", "failure" if number % 7 else "success")
    jobs = []
    for number in range(1000):
        matrix = {"python": f"3.{10 + number % 10}", "cuda": number // 10 % 5, "gpu": f"gpu{number // 50 % 5}"}
        is_bad = number % 10 == 3
        fields = {
            "steps": (StepRecord("A step", "success", 1),) * 6,
            "summary": "| a |\n|---|\n| b |",
            "log": "long.log",
        }
        fields["tests"] = TestTally(500, int(is_bad), 3, {"test_gil": "held"} if is_bad else {})
        fields["annotations"] = (Annotation("warning", "a", "Something is deprecated"),)
        needs = (f"stage{number // 250 - 1}",) if number >= 250 else ()
        jobs.append(
            job(f"stage{number // 250}", 60, number, "failure" if is_bad else "success", matrix, needs=needs, **fields)
        )
    record(store, jobs)
    with (store.root / "long.log").open("wb") as log:
        for _ in range(2000):
            log.write((b"x" * 99 + b"\n") * 1000)
    return jobs[-1]


def milliseconds(url):
    started = time.perf_counter()
    with urllib.request.urlopen(url) as response:
        response.read()
    return 1000 * (time.perf_counter() - started)


def main():
    with tempfile.TemporaryDirectory() as data:
        long = fill(Store(Path(data)))
        pages = {
            "The style sheet": "static/pages.css",
            "A run of 1,000 jobs": "runs/10000",
            "Its usage": "runs/10000/usage",
            "The list of 10,000 runs": "",
            "A search of them that finds nothing": "?text=absent",
            "The end of a 200 MB log": f"runs/10000/jobs/{job_id(long)}",
        }
        with serving_runs(GPUWHEEL_DATA_DIR=data) as (url, server):
            print("| Page | First ms | Then, median ms | Peak MB so far |\n|---|---|---|---|")
            for title, path in pages.items():
                first, *rest = (milliseconds(url + path) for _ in range(8))
                peak = Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
                print(f"| {title} | {first:.0f} | {statistics.median(rest):.0f} | {int(peak) / 1000:.0f} |")


if __name__ == "__main__":
    main()
