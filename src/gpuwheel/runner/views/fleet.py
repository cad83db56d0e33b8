"""A fleet's nodes, for the terminal and as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from gpuwheel.core.terminal import show_table
from gpuwheel.runner.placement.ray.facts import own_labels
from gpuwheel.runner.placement.ray.nodes import FleetNode


def node_json(node: FleetNode) -> dict[str, Any]:
    facts = node.facts
    return {
        "id": node.id,
        "name": node.name,
        "platform": facts.platform.name if facts else None,
        "cores": node.cores,
        "gpus": [device.name for device in facts.hardware.devices] if facts else [],
        "driver": facts.hardware.driver_version if facts else None,
        "labels": own_labels(node.labels),
        "problem": node.problem,
    }


def show_nodes(nodes: Sequence[FleetNode]) -> None:
    rows = []
    for each in map(node_json, nodes):
        gpus = ", ".join(f"{count} x {name}" for name, count in Counter(each["gpus"]).items())
        remark = each["problem"] or ", ".join(each["labels"])
        rows.append([each["name"], each["platform"] or "", str(each["cores"]), gpus, each["driver"] or "", remark])
    show_table(["node", "platform", "cores", "GPUs", "driver", "labels"], rows)
