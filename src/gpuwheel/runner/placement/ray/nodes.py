"""Treats a cluster's nodes as one pool, which knows which of them can take a job and how much of each is free."""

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
    """One node of the Ray cluster."""

    id: str
    name: str
    cores: int
    labels: Mapping[str, str]
    facts: NodeFacts | None
    problem: str = ""
    """The reason why it gets no jobs, or "" if it can take them."""


def survey(known: Mapping[str, FleetNode]) -> dict[str, FleetNode]:
    """Return the live nodes by id. Those not in `known` are asked for their facts, so any Ray node will do."""
    alive = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
    our_version = version()

    def describe() -> tuple[str, Any]:
        """Return the node's version of gpuwheel, and its facts if that version is ours.

        Ray sends a nested function by value, so that a node with another gpuwheel can still run it.
        """
        from gpuwheel.runner.placement.ray import facts

        if facts.version() != our_version:
            return facts.version(), None
        return facts.version(), facts.NodeFacts.of_this_machine()

    task = ray.remote(num_cpus=0, max_retries=0)(describe)
    replies = {}
    for key in alive.keys() - known.keys():
        replies[key] = task.options(label_selector={NODE_ID: key}).remote()
    deadline = time.monotonic() + _PROBE_SECONDS

    nodes = {key: known[key] for key in alive if key in known}
    for key, reply in replies.items():
        nodes[key] = _await_node(alive[key], reply, deadline)
    return nodes


def _await_node(ray_node: Mapping[str, Any], reply: Any, deadline: float) -> FleetNode:
    """Wait for a new node to describe itself, and return it with its facts or with the reason why it has none."""
    facts = None
    problem = ""
    try:
        node_version, facts = ray.get(reply, timeout=max(0.1, deadline - time.monotonic()))
        if not facts:
            problem = f"it has gpuwheel {node_version}, and this machine has {version()}; install the same on both"
    except ray.exceptions.RayTaskError as error:
        problem = f"it has no gpuwheel that works ({error.cause}); install {version()} beside its Ray"
    except ray.exceptions.RayError:
        problem = "it does not answer"

    node_id = ray_node["NodeID"]
    return FleetNode(
        id=node_id,
        name=f"{ray_node['NodeManagerHostname']}-{node_id[:6]}",
        cores=int(ray_node["Resources"].get("CPU", 0)),
        labels=ray_node["Labels"],
        facts=facts,
        problem=problem,
    )


class _NodeMachine(Machine):
    """The pool of one node's resources, made from the facts that it reported instead of by detection."""

    display_name = "a node"

    def __init__(self, node: FleetNode, facts: NodeFacts, labels: Mapping[str, str]) -> None:
        self.platform = facts.platform
        self.memory = facts.memory
        self.hardware = facts.hardware
        self.has_containers = facts.has_containers
        super().__init__(node.cores, {**dict.fromkeys(own_labels(node.labels), ""), **labels})


class NodePool:
    """The pool of all nodes' resources.

    Ray decides where each job runs. This pool only holds jobs back while all nodes are busy, so that they start in the
    scheduler's order.
    """

    def __init__(self, labels: Mapping[str, str], *, waits: bool) -> None:
        self._labels = labels
        self._waits = waits
        """Whether a job that no node can take waits for one to join."""
        self.nodes: dict[str, FleetNode] = {}
        self._machines: dict[str, Machine] = {}
        self._lost: set[str] = set()
        self._lock = threading.RLock()
        self.refresh()

    def refresh(self) -> None:
        """Add the nodes that have joined the cluster, and mark those that have left as lost."""
        found = survey(self.nodes)
        with self._lock:
            self._lost |= self.nodes.keys() - found.keys()
            self.nodes = self.nodes | found
            for key, node in found.items():
                if node.facts and node.cores and key not in self._machines:
                    self._machines[key] = _NodeMachine(node, node.facts, self._labels)

    def keep_fresh(self, stopped: threading.Event) -> None:
        """Refresh the pool every few seconds until `stopped` is set."""
        while not stopped.wait(_SURVEY_SECONDS):
            with suppress(ray.exceptions.RayError):
                self.refresh()

    def lose(self, node: str) -> None:
        """Mark a node as lost, so that it gets no more jobs."""
        with self._lock:
            self._lost.add(node)

    def is_lost(self, node: str) -> bool:
        return node in self._lost

    @property
    def is_full(self) -> bool:
        """Whether every working node is full.

        It is False while jobs may wait for new nodes, and if no node works, so that waiting jobs get to learn that.
        """
        with self._lock:
            machines = self._working_machines()
            if self._waits or not machines:
                return False
            return all(machine.is_full for machine in machines.values())

    def demand(self, labels: Sequence[str], *, in_container: bool = False) -> ResourceRequest:
        """Return what a job needs from the first node that can take it, or a request that says why none can."""
        with self._lock:
            machines = self._working_machines().values()
            demands = [machine.demand(labels, in_container=in_container) for machine in machines]
        if not demands:
            demands = [replace(Machine(1, self._labels).demand(labels), obstacle="the fleet has no node that works")]

        for demand in demands:
            if not demand.obstacle:
                return demand
        if self._waits and demands[0].system == "Linux":
            return replace(demands[0], obstacle="")  # A suitable node may still join.

        obstacles = list(dict.fromkeys(demand.obstacle for demand in demands))
        reasons = "; ".join(obstacles[:_MOST_REASONS])
        return replace(demands[0], obstacle=f"no node can take it: {reasons}")

    def capable_nodes(self, demand: ResourceRequest) -> dict[str, ResourceRequest]:
        """Return the ids of the nodes that could run a job, each with what the job would need there."""
        capable = {}
        with self._lock:
            for key, machine in self._working_machines().items():
                node_demand = machine.demand(demand.labels, in_container=demand.in_container)
                # Ray picks which of a node's GPUs the job gets, so all of them have to suit it.
                all_gpus_suit = len(node_demand.devices) == len(machine.hardware.devices)
                if not node_demand.obstacle and (not node_demand.gpus or all_gpus_suit):
                    capable[key] = node_demand
        return capable

    def take(self, demand: ResourceRequest) -> Reservation | None:
        """Reserve room for a job on the first capable node, or return None if all of those are busy.

        If no node is capable at all, the job gets a reservation without a node.
        """
        with self._lock:
            capable = self.capable_nodes(demand)
            if not capable:
                return Reservation(demand)
            for key, node_demand in capable.items():
                if reservation := self._machines[key].take(node_demand):
                    reservation.node = key
                    return reservation
            return None

    def move(self, reservation: Reservation, node: str) -> None:
        """Move a reservation to the node on which Ray has actually started the job."""
        with self._lock:
            if node != reservation.node and node in self._machines:
                self.give_back(reservation)
                machine = self._machines[node]
                booked = machine.book(machine.demand(reservation.demand.labels))
                reservation.demand = booked.demand
                reservation.devices = booked.devices
                reservation.node = node

    def give_back(self, reservation: Reservation) -> None:
        with self._lock:
            if reservation.node:
                self._machines[reservation.node].give_back(reservation)

    def selector(self, demand: ResourceRequest) -> dict[str, str]:
        """Return the Ray label selector that keeps a job to the nodes that can run it.

        If there is no such node yet, the labels alone tell an autoscaler what is wanted.
        """
        capable = self.capable_nodes(demand)
        labels = selector_for(requirements_of_labels(demand.labels, parse_own(self._labels)))
        if not capable:
            return labels

        by_id = {NODE_ID: f"in({','.join(capable)})"}
        # A node that did not join through gpuwheel has none of our labels, and one with unlike GPUs only the first's.
        if all(labels.items() <= self.nodes[key].labels.items() for key in capable):
            return labels | by_id
        return by_id

    def _working_machines(self) -> dict[str, Machine]:
        return {key: machine for key, machine in self._machines.items() if key not in self._lost}
