"""Renders a fleet's nodes, for the terminal and as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from gpuwheel.core.terminal import show_table
from gpuwheel.runner.placement.ray.facts import own_labels
from gpuwheel.runner.placement.ray.nodes import FleetNode


def node_json(node: FleetNode) -> dict[str, Any]:
    """Return the JSON document of a node. Its platform, GPUs and driver are empty if it has not reported them."""
    platform = driver = None
    gpus = []
    if node.facts:
        platform = node.facts.platform.name
        gpus = [device.name for device in node.facts.hardware.devices]
        driver = node.facts.hardware.driver_version

    return {
        "id": node.id,
        "name": node.name,
        "platform": platform,
        "cores": node.cores,
        "gpus": gpus,
        "driver": driver,
        "labels": own_labels(node.labels),
        "problem": node.problem,
    }


def show_nodes(nodes: Sequence[FleetNode]) -> None:
    """Print a table of nodes. A node that cannot take jobs has its problem in place of its labels."""
    rows = []
    for node in map(node_json, nodes):
        gpus = ", ".join(f"{count} x {name}" for name, count in Counter(node["gpus"]).items())
        remark = node["problem"] or ", ".join(node["labels"])
        rows.append([node["name"], node["platform"] or "", str(node["cores"]), gpus, node["driver"] or "", remark])
    show_table(["node", "platform", "cores", "GPUs", "driver", "labels"], rows)
