"""What `dry_run` prints."""

from collections.abc import Mapping, Sequence

from hetero.placement.groups import count


def plan_lines(
    heading: str, space: Mapping[str, str], offers: Sequence[Mapping[str, object]]
) -> list[str]:
    """`offers` has a row for each kind of trial in each of its groups."""
    width = max(map(len, space))
    lines = [heading, "param_space:"]
    lines += [f"  {name:<{width}}  {domain}" for name, domain in space.items()]
    lines.append("Groups:")
    for offer in offers:
        workers, at_once = int(str(offer["workers"])), int(str(offer["at_once"]))
        backend = f", over {offer['backend']}" if workers > 1 and at_once else ""
        lines.append(
            f"  {offer['group']}: {count(at_once, 'trial')} at once with "
            f"{count(workers, 'worker')} of {offer['share']}{backend}"
        )
        lines.append(f"    {offer['scaling']}")
        if offer["idle_cards"]:
            lines.append(f"    Warning: {offer['idle_cards']} idle for want of cores.")
    return lines
