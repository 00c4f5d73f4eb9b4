"""`hetero node status`: the cluster's nodes, as a table or as a cluster file."""

import os
from collections.abc import Sequence
from pathlib import Path

import yaml

from hetero.cluster.local.pidfile import read_pidfile
from hetero.errors import UsageError
from hetero.placement.capacity.groups import default_groups
from hetero.placement.capacity.nodes import Node
from hetero.text import count


def show_nodes(address: str | None, as_yaml: bool) -> None:
    own = read_pidfile()
    address = address or (own.address if own else None)
    if not address:
        raise UsageError(
            "No node that `hetero node start` began is running on this machine. For a cluster "
            "that was started another way, add --address auto."
        )
    from hetero.cluster.connection import connected, read_nodes

    with connected(address, None, Path(os.devnull), {}):
        nodes = read_nodes()
    print(cluster_file(nodes) if as_yaml else _table(address, nodes), end="")


def cluster_file(nodes: Sequence[Node]) -> str:
    groups: dict[str, dict[str, object]] = {}
    for group in default_groups(nodes):
        sizes = [n.card_memory for n in nodes if n.card_memory and n.serves(group)]
        keys = {
            "accelerator_type": group.accelerator_type,
            "gpu": group.gpu,
            "cpu": group.cpu,
            "card_memory": f"{sizes[0] / 2**30:g}GiB" if len(set(sizes)) == 1 else None,
        }
        groups[group.name] = {key: value for key, value in keys.items() if value}
    text = yaml.safe_dump({"groups": groups}, default_flow_style=None, sort_keys=False, width=200)
    if any(node.cards for node in nodes):
        text += "  # cpu: {cpu: 2}  # also run trials on the cores that GPU slots leave\n"
    machines = count(len({node.machine for node in nodes}), "machine")
    return (
        f"# What one worker takes in each group. The cluster had {machines}.\naddress: auto\n{text}"
    )


def _table(address: str, nodes: Sequence[Node]) -> str:
    rows = [("node", "address", "cores", "cards")]
    for node in nodes:
        size = f", {node.card_memory / 2**30:g} GiB each" if node.card_memory else ""
        declared = " (declared)" * node.declared
        cards = (
            f"{len(node.cards)} x {node.model or 'GPU'}{size}{declared}" if node.cards else "none"
        )
        rows.append((node.name, node.address, f"{node.cpu:g}", cards))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([f"The cluster at {address}:", *lines, ""])
