"""The loop's backend on Ray: a placement group for each trial, and its ranks through the agents."""

import time
from collections.abc import Mapping
from dataclasses import replace

from hetero.cluster.providers.autoscaler import Demand
from hetero.cluster.reservations import Reservations
from hetero.engine.backend import Exited, Heard, Job, News, Order, Return
from hetero.node.attempt import Ranks
from hetero.node.fleet import Fleet
from hetero.placement.capacity.ledger import Placement
from hetero.settings.schema import Group
from hetero.worker.context import Context
from hetero.worker.messages import Result, Rules

# A signal is noticed between two polls.
_POLL_SECONDS = 0.1
# No tick takes longer, so the driver has been suspended or starved.
_LONGEST_GAP_SECONDS = 1.0


class RayBackend:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._reservations, self._demand = fleet, Reservations(fleet), Demand()
        self._attempts: dict[int, Ranks] = {}
        self._awake, self._read_at = 0.0, time.monotonic()
        fleet.lookout.repeat()
        if fleet.slurm:
            fleet.slurm.supply.repeat()

    @property
    def expects_nodes(self) -> bool:
        return self._fleet.unsettled

    def now(self) -> float:
        last, self._read_at = self._read_at, time.monotonic()
        self._awake += min(self._read_at - last, _LONGEST_GAP_SECONDS)
        return self._awake

    def reserve(self, trial: int, job: Job, placement: Placement) -> None:
        self._reservations.ask(trial, job, placement, self.now())

    def reassign(self, trial: int, placement: Placement) -> None:
        self._reservations.granted(trial).placement = placement

    def start(self, trial: int, job: Job, context: Context, rules: Rules) -> None:
        fleet, held = self._fleet, self._reservations.granted(trial)
        sites = {node: fleet.site(node) for node in held.placement.nodes}
        self._attempts[trial] = Ranks(fleet.calls, sites, held, job, context, rules, self.now)

    def tell(self, trial: int, order: Order) -> None:
        if trial in self._attempts:
            self._attempts[trial].tell(order)

    def release(self, trial: int) -> None:
        if ranks := self._attempts.pop(trial, None):
            ranks.forget()
        self._reservations.release(trial)

    def ask_for_nodes(self, workers: Mapping[Group, int]) -> None:
        self._demand.ask({g: n for g, n in workers.items() if g.autoscale}, self._fleet.known)
        if self._fleet.slurm:
            self._fleet.slurm.supply.want(workers)

    def give_back(self, node: str, why: Return) -> None:
        assert self._fleet.slurm
        self._fleet.retire(node)
        self._fleet.slurm.give_back(self._fleet.nodes[node], why)

    def poll(self, seconds: float) -> list[News]:
        for ranks in self._attempts.values():
            ranks.send()
        news = self._news()
        if not news:
            self._reservations.give_back_spares()
            patience = self._reservations.patience(self.now())
            self._fleet.calls.wait(max(0, min(seconds, patience, _POLL_SECONDS)))
            news = self._news()
        return news

    def clear(self) -> None:
        for trial in self._reservations.trials():
            self.release(trial)
        self._reservations.give_back_spares()
        self._demand.withdraw()

    def _news(self) -> list[News]:
        self._fleet.look()
        news = self._reservations.advance(self.now())
        for trial, ranks in list(self._attempts.items()):
            if messages := ranks.take_messages():
                news.append(Heard(trial, messages))
            if ranks.gone:
                del self._attempts[trial]
                ranks.forget()
                news.append(Exited(trial, self._blame_nodes(ranks)))
        jobs = (
            self._fleet.slurm.look(self._fleet, self._reservations.nodes())
            if self._fleet.slurm
            else []
        )
        # The nodes come first, so that no trial goes back to one that has just failed it.
        return jobs + self._fleet.take_news() + news

    def _blame_nodes(self, ranks: Ranks) -> Result:
        result, fleet = ranks.result(), self._fleet
        for node in ranks.unreachable:
            fleet.suspect(node)
        node = ranks.nodes[result.rank]
        if result.node_full:
            fleet.dismiss(node, "its disk is full")
        if result.missing and fleet.blames_node(node, result.missing):
            return replace(result, how="lost")
        return result
