"""How `engine=tuner` shares a machine. Tune places its trials itself, so it takes one whole."""

from hetero.engine.shutdown import Shutdown
from hetero.node.pool import NodePool
from hetero.placement.capacity.free import WHOLE, Amount, units
from hetero.placement.capacity.nodes import Node
from hetero.placement.tenants.claims import Claim, Demand, Posting, Standing
from hetero.record.events import Shared, Warned
from hetero.record.recorder import Recorder

_WAITS = "Under engine=tuner a sweep needs all of a machine, so it waits for its turn."


def claim_whole_nodes(pool: NodePool, recorder: Recorder, shutdown: Shutdown) -> None:
    """Waits until it has all shared nodes, which it keeps as long as its agents live."""
    standings: dict[str, Standing] = {}
    key = 0
    is_claiming = False
    has_told = False
    while not shutdown.reason:
        nodes = [node for node in pool.nodes.values() if node.shared and pool.keeps(node.id)]
        found = [standings.get(node.id, Standing(node.id)) for node in nodes]
        if all(key in standing.granted for standing in found):
            return
        # Two such sweeps must not each keep a part, and wait for the rest.
        if any(key in standing.refused for standing in found):
            key += 1
            is_claiming = False
        is_claiming |= all(standing.taken == Amount() for standing in found)
        for node in nodes:
            claims = (Claim(key, -1, _all_of(node), watched=False),) * is_claiming
            demands = (
                () if key in standings.get(node.id, Standing("")).granted else (_demand(node),)
            )
            pool.postings.post(node.id, Posting(claims, demands, 1))
        pool.calls.wait(min(0.1, pool.postings.send()))
        pool.look()
        for standing in pool.postings.take_events():
            standings[standing.node] = standing
            if standing.taken != Amount() and not has_told:
                has_told = True
                machine = pool.nodes[standing.node].machine_name
                recorder.append(Shared(machine=machine, sweeps=standing.sweeps))
                recorder.append(Warned(text=_WAITS))


def _all_of(node: Node) -> Amount:
    return Amount(dict.fromkeys(node.cards, WHOLE), units(node.cpu))


def _demand(node: Node) -> Demand:
    return Demand(len(node.cards), WHOLE, node.cards, units(node.cpu))
