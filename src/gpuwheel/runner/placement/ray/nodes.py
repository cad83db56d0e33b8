"""The nodes of a cluster as a pool: which could take a job, and how much of each is free."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from msgspec.structs import replace

from gpuwheel.runner.machine.capacity import Machine, Reservation, ResourceRequest
from gpuwheel.runner.machine.labels import parse_own, requirements_of_labels
from gpuwheel.runner.placement.ray.facts import NodeFacts, own_labels, selector_for, version

NODE_ID = "ray.io/node-id"

_PROBE_SECONDS = 45
_SURVEY_SECONDS = 5
_MOST_REASONS = 3


@dataclass(frozen=True)
class FleetNode:
    id: str
    name: str
    cores: int
    labels: Mapping[str, str]
    facts: NodeFacts | None
    problem: str = ""
    """Why it gets no jobs."""


def survey(known: Mapping[str, FleetNode]) -> dict[str, FleetNode]:
    """Return the nodes that are alive. New ones are asked what they are, so any Ray node will do."""
    alive = {each["NodeID"]: each for each in ray.nodes() if each["Alive"]}

    def describe() -> tuple[str, Any]:
        """It travels by value, so that a node with another gpuwheel can still run it."""
        from gpuwheel.runner.placement.ray import facts

        return facts.version(), facts.NodeFacts.of_this_machine() if facts.version() == ours else None

    ours, task = version(), ray.remote(num_cpus=0, max_retries=0)(describe)
    asked = {key: task.options(label_selector={NODE_ID: key}).remote() for key in alive.keys() - known.keys()}
    deadline = time.monotonic() + _PROBE_SECONDS
    nodes = {key: known[key] for key in alive if key in known}
    for key, answer in asked.items():
        facts = None
        try:
            theirs, facts = ray.get(answer, timeout=max(0.1, deadline - time.monotonic()))
            problem = (
                "" if facts else f"it has gpuwheel {theirs}, and this machine has {ours}; install the same on both"
            )
        except ray.exceptions.RayTaskError as error:
            problem = f"it has no gpuwheel that works ({error.cause}); install {ours} beside its Ray"
        except ray.exceptions.RayError:
            problem = "it does not answer"
        name = f"{alive[key]['NodeManagerHostname']}-{key[:6]}"
        nodes[key] = FleetNode(
            key, name, int(alive[key]["Resources"].get("CPU", 0)), alive[key]["Labels"], facts, problem
        )
    return nodes


class _NodeMachine(Machine):
    called = "a node"

    def __init__(self, node: FleetNode, facts: NodeFacts, labels: Mapping[str, str]) -> None:
        self.platform, self.memory, self.hardware = facts.platform, facts.memory, facts.hardware
        self.has_containers = facts.has_containers
        super().__init__(node.cores, {**dict.fromkeys(own_labels(node.labels), ""), **labels})


class NodePool:
    """Ray places each job. This account only holds jobs back while all are busy, so that they start in our order."""

    def __init__(self, labels: Mapping[str, str], *, waits: bool) -> None:
        self._labels, self._waits = labels, waits
        self.nodes: dict[str, FleetNode] = {}
        self._machines: dict[str, Machine] = {}
        self._lost: set[str] = set()
        self._lock = threading.RLock()
        self.refresh()

    def refresh(self) -> None:
        found = survey(self.nodes)
        with self._lock:
            self._lost |= self.nodes.keys() - found.keys()
            self.nodes = self.nodes | found
            for key, node in found.items():
                if node.facts and node.cores and key not in self._machines:
                    self._machines[key] = _NodeMachine(node, node.facts, self._labels)

    def keep_fresh(self, stopped: threading.Event) -> None:
        while not stopped.wait(_SURVEY_SECONDS):
            with suppress(ray.exceptions.RayError):
                self.refresh()

    def lose(self, node: str) -> None:
        with self._lock:
            self._lost.add(node)

    def is_lost(self, node: str) -> bool:
        return node in self._lost

    @property
    def is_full(self) -> bool:
        """Not while a job may be waiting for a node that has yet to come, or for the news that all are gone."""
        with self._lock:
            working = self._working()
            return not self._waits and bool(working) and all(each.is_full for each in working.values())

    def demand(self, labels: Sequence[str], *, in_container: bool = False) -> ResourceRequest:
        with self._lock:
            demands = [each.demand(labels, in_container=in_container) for each in self._working().values()]
        demands = demands or [
            replace(Machine(1, self._labels).demand(labels), obstacle="the fleet has no node that works")
        ]
        fitting = next((each for each in demands if not each.obstacle), None)
        if fitting or (self._waits and demands[0].system == "Linux"):
            return fitting or replace(demands[0], obstacle="")
        reasons = "; ".join(list(dict.fromkeys(each.obstacle for each in demands))[:_MOST_REASONS])
        return replace(demands[0], obstacle=f"no node can take it: {reasons}")

    def able(self, demand: ResourceRequest) -> dict[str, ResourceRequest]:
        """Ray picks a node's GPUs, so all of them have to suit."""
        with self._lock:
            machines = self._working()
            own = {key: each.demand(demand.labels, in_container=demand.in_container) for key, each in machines.items()}
        return {
            key: each
            for key, each in own.items()
            if not each.obstacle and (not each.gpus or len(each.devices) == len(machines[key].hardware.devices))
        }

    def take(self, demand: ResourceRequest) -> Reservation | None:
        """A share without a node is for a job that none can take."""
        with self._lock:
            able = self.able(demand)
            for key, own in able.items():
                if share := self._machines[key].take(own):
                    share.node = key
                    return share
            return None if able else Reservation(demand)

    def move(self, share: Reservation, node: str) -> None:
        """Note where Ray has put a job."""
        with self._lock:
            if node != share.node and node in self._machines:
                self.give_back(share)
                machine = self._machines[node]
                booked = machine.book(machine.demand(share.demand.labels))
                share.demand, share.devices, share.node = booked.demand, booked.devices, node

    def give_back(self, share: Reservation) -> None:
        with self._lock:
            if share.node:
                self._machines[share.node].give_back(share)

    def selector(self, demand: ResourceRequest) -> dict[str, str]:
        """With no node for it yet, labels alone tell an autoscaler what is wanted."""
        able = self.able(demand)
        labels = selector_for(requirements_of_labels(demand.labels, parse_own(self._labels)))
        if not able:
            return labels
        # A node that did not join through gpuwheel has none of our labels, and one with unlike GPUs only the first's.
        is_labelled = all(labels.items() <= self.nodes[key].labels.items() for key in able)
        return (labels if is_labelled else {}) | {NODE_ID: f"in({','.join(able)})"}

    def _working(self) -> dict[str, Machine]:
        return {key: machine for key, machine in self._machines.items() if key not in self._lost}
