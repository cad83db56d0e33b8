"""Drives the real scheduler, on a clock of its own, with the job times of a run of cuda-python's CI.

    python benchmarks/simulation.py USAGE.txt

USAGE.txt is the text of the run's usage page on GitHub. Each machine takes one job at a time, and any job.
"""

import heapq
import json
import re
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

from gpuwheel.core.wording import duration
from gpuwheel.runner.language.model import parse_workflow
from gpuwheel.runner.machine.capacity import Machine
from gpuwheel.runner.request import Request
from gpuwheel.runner.scheduling.expansion import Expander
from gpuwheel.runner.scheduling.graph import Flow
from gpuwheel.runner.scheduling.groups import Tickets
from gpuwheel.runner.scheduling.scheduler import Scheduler
from gpuwheel.runner.sources import Sources

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.stored_runs import times_on_usage_page


def job_of(name):
    """Return the job that a cell belongs to, and the one that it needs. A platform's tests need all of its builds."""
    found = re.match(r"(Build|Test) ((?:linux|win)-\w+)", name)
    if not found:
        return ("status", None) if "status" in name else ("first", None)
    kind, platform = found.groups()
    if kind == "Build":
        return f"build-{platform}", "first"
    if "compute-matrix" in name:
        return f"matrix-{platform}", f"build-{platform}"
    return f"test-{platform}", f"matrix-{platform}"


def workflow_of(times):
    jobs = {}
    for number, (name, seconds) in enumerate(times.items()):
        job, need = job_of(name)
        empty = {"runs-on": "linux", "strategy": {"matrix": {"include": []}}, "steps": [{"run": "true"}]}
        jobs.setdefault(job, empty | {"needs": [need] if need else []})
        jobs[job]["strategy"]["matrix"]["include"].append({"number": number, "seconds": seconds})
    jobs["status"]["needs"] = [job for job in jobs if job != "status"]
    return parse_workflow(json.dumps({"on": "push", "jobs": jobs}).encode(), "ci.yml")


class Clock:
    """Stands in for the queue on which the scheduler waits for jobs to end."""

    def __init__(self):
        self.now, self._running = 0, []

    def start(self, cell, _done):
        heapq.heappush(self._running, (self.now + cell.record.matrix["seconds"], cell.record.key, cell))
        return replace(cell.record, conclusion="running")

    def get(self, timeout):
        self.now, _, cell = heapq.heappop(self._running)
        return cell, replace(cell.record, conclusion="success")


def wall_time(workflow, machines):
    clock = Clock()
    with tempfile.TemporaryDirectory() as scratch:
        request = Request(scratch, "ci.yml")
        expander = Expander(request, Machine(machines, {}), Sources(request, Path(scratch)))
        flow, tickets = Flow(workflow, {}), Tickets(None, "", str)
        scheduler = Scheduler(
            flow, expander, clock.start, tickets, lambda _event: None, workflow.jobs, {}, _reports=clock
        )
        scheduler.run(lambda: None)
    return clock.now


def main():
    times = times_on_usage_page(Path(sys.argv[1]).read_text())
    workflow = workflow_of(times)
    critical = wall_time(workflow, len(times))
    print(f"{len(times)} jobs of {duration(sum(times.values()))}; the critical path is {duration(critical)}.\n")
    print("| Machines | Wall time | The least possible | Ratio to the critical path |\n|---|---|---|---|")
    for machines in (1, 2, 4, 8, 16, 32, 64):
        wall, least = wall_time(workflow, machines), max(critical, sum(times.values()) / machines)
        print(f"| {machines} | {duration(wall)} | {duration(least)} | {wall / critical:.2f} |")


if __name__ == "__main__":
    main()
