"""The groups of a cluster: the default ones, whether the nodes can meet them, and their words."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from hetero.config.cluster import Group, Request
from hetero.errors import UsageError, suggestion
from hetero.placement.capacity.ledger import Ledger
from hetero.placement.capacity.nodes import Node
from hetero.text import count


def default_groups(nodes: Sequence[Node]) -> tuple[Group, ...]:
    """The groups where the config names none.

    Each GPU model gets one, of a card and its part of the cores. With no GPU, a worker gets a core.
    """
    cores: dict[str | None, float] = {}
    for node in nodes:
        if node.cards and node.cpu:
            part = node.cpu / len(node.cards)
            part = math.floor(part) if part >= 1 else part
            cores[node.model] = min(part, cores.get(node.model, part))
    groups = [
        Group(model or "gpu", cpu=cpu, gpu=1, accelerator_type=model)
        for model, cpu in cores.items()
    ]
    return tuple(groups) or (Group("cpu"),)


def checked_ledger(
    nodes: Sequence[Node], groups: Sequence[Group], requests: Iterable[Request]
) -> Ledger:
    """An empty ledger, once every group and every request is known to fit the nodes."""
    ledger = Ledger(nodes, groups or default_groups(nodes), derived=not groups)
    requests = list(requests)
    for group in ledger.groups:
        if group.gets_nodes:
            continue
        # Trials that all bring their own `cpu` don't need the group's to fit.
        sizes = [g for r in requests for g in ledger.groups_for(r) if g.name == group.name]
        if not any(ledger.plan(g, Request(), spare_gpu_cores=False) for g in [group, *sizes]):
            raise UsageError(_unmet_group(group, nodes))
    for request in requests:
        check_request(ledger, request)
    return ledger


def admit(ledger: Ledger, node: Node) -> None:
    """Adds a node that joins mid-sweep. With no `groups` in the config, a new model gets one."""
    ledger.add(node)
    if ledger.derived:
        known = {group.name for group in ledger.groups}
        found = default_groups(list(ledger.nodes.values()))
        ledger.regroup([*ledger.groups, *(g for g in found if g.gpu and g.name not in known)])


def check_group_names(groups: Sequence[Group], request: Request) -> None:
    known = [group.name for group in groups]
    for name in request.groups or ():
        if name not in known:
            raise UsageError(
                f"resources.groups names '{name}', but the cluster's groups are: "
                f"{', '.join(known)}.{suggestion(name, known)}"
            )


def check_request(ledger: Ledger, request: Request) -> None:
    """Refuses a request that no group could ever hold."""
    check_group_names(ledger.groups, request)
    _check_gpu_memory(ledger, request)
    empty = ledger.emptied()
    groups = empty.groups_for(request)
    if any(may_grow(ledger, group, request) or empty.plan(group, request) for group in groups):
        return
    lines = [f"A trial asks for {count(request.workers, 'worker')}, but no group can hold it."]
    for group in groups:
        holds = f"{count(empty.capacity(group, request), 'worker')} of {describe_share(group)}"
        if not group.gpu and empty.plan(group, request, spare_gpu_cores=False):
            holds += ", since GPU slots need the other cores"
        lines.append(f"  {group.name} holds {holds}.")
    for key in dict.fromkeys(group.offer.key for group in groups if group.offer):
        lines.append(
            f"  A group with {key} holds its {key}.jobs times what {key}.cpus and gres fit."
        )
    if request.runner == "process":
        lines.append("  Under resources.runner=process, all of them must be on one machine.")
    lines.append(f"The cluster has: {describe_nodes(empty.nodes.values())}.")
    lines.append("Lower resources.workers or resources.cpu, or change cluster.groups.")
    raise UsageError("\n".join(lines))


def may_grow(ledger: Ledger, group: Group, request: Request) -> bool:
    """Whether a provider may yet bring the nodes that the trial needs."""
    most = group.slots or request.workers
    offer = group.offer
    if offer:
        if group.name in ledger.closed_groups:
            return False
        nodes = 1 if request.runner == "process" else offer.max_nodes
        most = min(most, nodes * group.workers_per_node)
    return group.gets_nodes and most >= request.workers


def _check_gpu_memory(ledger: Ledger, request: Request) -> None:
    if not request.gpu_memory:
        return
    need = f"resources.gpu_memory is {describe_size(request.gpu_memory)}"
    sizes = {
        group.name: ledger.card_sizes(group)
        for group in ledger.groups
        if group.gpu and group.name in (request.groups or [group.name])
    }
    for name, known in sizes.items():
        group = ledger.group(name)
        if not known and (group.gets_nodes or any(n.serves(group) for n in ledger.nodes.values())):
            raise UsageError(
                f"{need}, but the size of the cards in group {name} is not known. "
                f"Set cluster.groups.{name}.card_memory, such as 12GiB."
            )
    largest = {name: max(known) for name, known in sizes.items() if known}
    if largest and request.gpu_memory > max(largest.values()):
        has = ", ".join(f"{name} ({describe_size(size)})" for name, size in largest.items())
        raise UsageError(
            f"{need}, but no card is that large. The largest in each of its groups: {has}.\n"
            "It is the need of one worker. Lower it, or add a group with larger cards."
        )


def describe_size(size: float) -> str:
    return f"{size / 2**30:.4g} GiB" if size >= 2**30 else f"{size / 2**20:.4g} MiB"


def describe_share(group: Group) -> str:
    parts = [f"{group.gpu:.4g} GPU"] if group.gpu else []
    parts.append(count(group.cpu, "core"))
    if group.memory:
        parts.append(f"{group.memory / 2**30:.3g} GiB of memory")
    parts += [f"{amount:g} {name}" for name, amount in group.resources]
    return ", ".join(parts)


def describe_nodes(nodes: Iterable[Node]) -> str:
    kinds = Counter(
        (count(node.cpu, "core"), len(node.cards), node.model, node.declared) for node in nodes
    )
    parts = [
        f"{count(times, 'node')} with {cores} and {_describe_cards(cards, model, declared)}"
        for (cores, cards, model, declared), times in kinds.items()
    ]
    return "; ".join(parts) or "no node that can be used"


def _describe_cards(cards: int, model: str | None, declared: bool) -> str:
    if not cards:
        return "no GPU"
    noun = f"{model or 'GPU'} card"
    return count(cards, f"declared {noun}" if declared else noun)


def describe_groups(ledger: Ledger, requests: Sequence[Request]) -> dict[str, Any]:
    """An empty cluster, for the record. Slots are counted for the first trial's `cpu`."""
    request = replace(requests[0], groups=None)
    groups = []
    for group in ledger.groups_for(request):
        slots = ledger.capacity(group, request)
        kept = not slots and ledger.plan(group, Request(), spare_gpu_cores=False)
        groups.append(
            {
                "name": group.name,
                "slots": slots,
                "share": describe_share(group),
                "remark": "GPU slots need all the cores" if kept else _source_of(group),
            }
        )
    nodes = [node_fields(node) for node in ledger.nodes.values()]
    declared = any(
        node.declared and group.gpu and node.serves(group)
        for node in ledger.nodes.values()
        for group in ledger.groups
    )
    return {"groups": groups, "nodes": nodes, "declared": declared}


def _source_of(group: Group) -> str | None:
    offer = group.offer
    if offer:
        each = count(group.workers_per_node, "slot")
        return f"{offer.provider}: up to {count(offer.max_nodes, 'job')} of {each}"
    return "autoscaled" if group.autoscale else None


def node_fields(node: Node) -> dict[str, Any]:
    """A node, for the record."""
    fields = {key: getattr(node, key) for key in ("name", "cpu", "cards", "model", "declared")}
    if node.emulated_speed < 1:
        fields["speed"] = node.emulated_speed
    return fields


def _unmet_group(group: Group, nodes: Sequence[Node]) -> str:
    """The message for a group that no node can serve, with what the cluster has instead."""
    key = f"cluster.groups.{group.name}"
    models: Counter[str] = Counter()
    for node in nodes:
        if node.model:
            models[node.model] += len(node.cards)
    if group.accelerator_type and group.accelerator_type not in models:
        wanted = group.accelerator_type
        has = ", ".join(f"{model} ({count(cards, 'card')})" for model, cards in models.items())
        containing = [model for model in models if wanted.lower() in model.lower()]
        hint = f" Did you mean '{containing[0]}'?" if containing else suggestion(wanted, models)
        return (
            f"{key} asks for accelerator_type '{wanted}', but no node has it.\n"
            f"The cluster has: {has or describe_nodes(nodes)}.{hint}"
        )
    for name, value in group.labels:
        if not any(node.labels.get(name) == value for node in nodes):
            seen = sorted({node.labels[name] for node in nodes if name in node.labels})
            has = f"The cluster has {name}: {', '.join(seen)}." if seen else f"None has '{name}'."
            return f"{key} asks for the label {name}={value}, but no node has it.\n{has}"
    most = [
        f"at most {max((n.resources.get(name, 0) for n in nodes), default=0):g} {name} on a node"
        for name, _ in group.resources
    ]
    if group.memory:
        memory = max((node.memory for node in nodes), default=0)
        most.append(f"at most {memory / 2**30:.3g} GiB of memory on a node")
    return (
        f"{key} asks for {describe_share(group)} a worker, but no node has that.\n"
        f"The cluster has: {'; '.join([describe_nodes(nodes), *most])}.\n"
        "Ask for less, or rehearse the config with cluster.emulate."
    )
