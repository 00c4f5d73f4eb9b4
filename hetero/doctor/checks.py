"""The doctor's checks, in the order in which one rests on another, and how they are shown."""

import json
import math
import platform
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hetero.cards.nvml import (
    Card,
    all_cards,
    detect_cards,
    driver_version,
    is_mig,
    lost_cards,
    why_no_cards,
)
from hetero.cluster.session import ray_backend
from hetero.doctor.trials import CheckTrial, TrialFailed, TrialRunner, trial_runner
from hetero.engine.backend import LOST_CARD
from hetero.errors import UsageError
from hetero.launch.preload import modules_to_preload
from hetero.node.backend import OpenBackend
from hetero.placement.capacity.groups import describe_nodes, describe_size
from hetero.record.code.provenance import hardware, packages
from hetero.record.statuses import StrEnum
from hetero.text import count, say
from hetero.worker.context import Context

_STEPS = 4
_PACKAGES = ("hetero", "ray", "torch", "hydra-core", "omegaconf", "numpy", "nvidia-ml-py")
_CURES = {
    "ray": "a sweep would meet the same. If Ray itself is at fault, install hetero again with it",
    "cpu": "install torch again, and see that `python -c 'import torch'` works",
    "card": "look at nvidia-smi and dmesg, or keep sweeps off it with `hetero node drain --card`",
    "share": "see in nvidia-smi that the card has room, or give trials whole cards",
    "checkpoint": "see that the temporary folder can be written, and has room",
    "gloo": "see that 127.0.0.1 can be reached, and that no firewall filters it",
    "nccl": "run again with NCCL_DEBUG=INFO; NCCL_P2P_DISABLE=1 often helps on desktop cards",
}


class CheckStatus(StrEnum):
    """How a check has come out."""

    OK = "ok"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    """The result of one check, and what to do if it has failed."""

    name: str
    status: CheckStatus
    detail: str
    cure: str | None = None


def run_checks() -> Iterator[Finding]:
    """Gives each finding as soon as it is made."""
    cards = detect_cards()
    yield from _driver(cards)
    with tempfile.TemporaryDirectory(prefix="hetero-doctor-") as folder:
        yield from trial_checks(Path(folder), cards)


def trial_checks(
    folder: Path,
    cards: Sequence[Card],
    open_backend: OpenBackend = ray_backend,
    declared: bool = False,
) -> Iterator[Finding]:
    """The checks that go through a sweep's Ray and its agents, which must find all of `cards`.

    On `declared` cards the same ones run, and compute on the CPU.
    """
    version = packages().get("torch")
    (folder / "config.yaml").write_text(f"steps: {_STEPS}\nmeet: 1\n")
    script = Path(__file__).with_name("app.py")
    preload = modules_to_preload(["auto"] if version else [])
    with ExitStack() as stack:
        try:
            runner = stack.enter_context(
                trial_runner(folder, script, folder, preload, open_backend)
            )
        except UsageError as error:
            yield Finding("ray", CheckStatus.FAILED, str(error), _CURES["ray"])
            yield Finding("trials", CheckStatus.SKIPPED, "they run through Ray")
            return
        found = {card for node in runner.nodes if node.declared == declared for card in node.cards}
        yield _agents(runner, [card for card in cards if card.id not in found])
        if version:
            usable = [card for card in cards if card.id in found]
            yield from _TrialChecks(runner, usable, declared).findings(version)
        else:
            detail = "it isn't installed, so no trial was tried"
            yield Finding("torch", CheckStatus.FAILED, detail, "install it")


def _driver(cards: Sequence[Card]) -> Iterator[Finding]:
    version = driver_version()
    lost = lost_cards()
    # Those that the user has hidden are no fault, and lost ones are named below.
    why = None if lost or all_cards() else why_no_cards()
    if why:
        cure = "until nvidia-smi lists the cards, sweeps here run on the CPU"
        yield Finding("driver", CheckStatus.FAILED, why, cure)
    elif version or cards or lost:
        yield Finding(
            "driver", CheckStatus.OK, f"NVIDIA {version or ''}, {count(len(cards), 'card')} to use"
        )
    else:
        yield Finding(
            "driver", CheckStatus.SKIPPED, "no NVIDIA driver answers, so only the CPU is checked"
        )
    for index in lost:
        yield Finding(
            f"card {index}",
            CheckStatus.FAILED,
            LOST_CARD,
            "see dmesg; a reboot often brings it back",
        )


def _agents(runner: TrialRunner, missed: Sequence[Card]) -> Finding:
    if missed:
        names = ", ".join(map(_name_of, missed))
        detail = " ".join([f"a sweep's agents don't find {names}.", *runner.warnings])
        return Finding("ray", CheckStatus.FAILED, detail, _CURES["ray"])
    return Finding("ray", CheckStatus.OK, f"its agents find {describe_nodes(runner.nodes)}")


def _name_of(card: Card) -> str:
    return f"card {card.id if is_mig(card.id) else card.index}"


class _TrialChecks:
    """Runs one small training in each setting, and compares its weights with those on the CPU."""

    def __init__(self, runner: TrialRunner, cards: Sequence[Card], declared: bool) -> None:
        self._runner = runner
        self._cards = cards
        self._declared = declared
        self._expected: list[float] | None = None

    def findings(self, version: str) -> Iterator[Finding]:
        checks = self._runner.check_cards()
        unfit = {card: c for card, c in checks.items() if c.verdict in ("not for torch", "hangs")}
        if unfit and len(unfit) == len(self._cards):
            first = next(iter(unfit.values()))
            yield Finding(
                "torch", CheckStatus.FAILED, f"it can use no card: {first.cause}", first.cure
            )
        else:
            yield Finding("torch", CheckStatus.OK, version)
        on_cpu = _attempt("cpu trial", "cpu", self._on_cpu)
        yield on_cpu
        if on_cpu.status == CheckStatus.FAILED:
            yield Finding(
                "other trials", CheckStatus.SKIPPED, "they are compared with the one on the CPU"
            )
            return
        yield _attempt("cpu checkpoint", "checkpoint", partial(self._move, None, None))
        yield _attempt("cpu ranks", "gloo", partial(self._ranks, [None, None], "gloo"))
        good = []
        for card in self._cards:
            name = _name_of(card)
            check = unfit.get(card.id)
            if check:
                yield Finding(name, CheckStatus.FAILED, f"{card.model}: {check.cause}", check.cure)
            else:
                found = _attempt(name, "card", partial(self._on_card, card))
                yield found
                if found.status == CheckStatus.OK:
                    good.append(card.id)
        yield from self._on_good_cards(good)

    def _on_good_cards(self, good: list[str]) -> Iterator[Finding]:
        whole = [card for card in good if not is_mig(card)]
        exclusive = {card for node in self._runner.nodes if node.exclusive for card in node.cards}
        shared = [card for card in good if card not in exclusive]
        second = good[1] if len(good) > 1 else None
        backend = "gloo" if self._declared else "nccl"
        plans: list[tuple[str, str, Sequence[str], int, Callable[[], str]]] = [
            ("share", "share", shared, 1, lambda: self._share(shared[0])),
            ("moved checkpoint", "checkpoint", good, 1, lambda: self._move(good[0], second)),
            ("nccl ranks", "nccl", whole, 2, lambda: self._ranks(whole[:2], backend)),
        ]
        for name, cure, cards, needed, check in plans:
            if len(cards) >= needed:
                yield _attempt(name, cure, check)
            elif name == "share" and good:
                yield Finding(
                    name, CheckStatus.SKIPPED, "in exclusive compute mode, cards are used whole"
                )
            else:
                yield Finding(
                    name, CheckStatus.SKIPPED, f"it needs {count(needed, 'working card')}"
                )

    def _on_cpu(self) -> str:
        [context] = self._runner.run(CheckTrial([None]))
        facts = self._checked_facts(context)
        if facts["cards"]:
            raise TrialFailed("a trial without a card sees one")
        self._expected = facts["weight"]
        return "a forked trial trains, and sees no card"

    def _on_card(self, card: Card) -> str:
        facts = self._checked_facts(*self._runner.run(CheckTrial([card.id])))
        if not self._declared and (facts["device"], facts["cards"]) != ("cuda", 1):
            raise TrialFailed(f"it ran on {facts['device']}, and saw {facts['cards']} cards")
        memory = f", in {describe_size(facts['memory'])}" if facts["memory"] else ""
        return f"{card.model}: a trial gets the CPU's result{memory}"

    def _share(self, card: str) -> str:
        half = CheckTrial([card], ["meet=2"], share=0.5)
        for context in self._runner.run(half, half):
            self._checked_facts(context)
        return "two trials run on one card at once"

    def _move(self, first: str | None, second: str | None) -> str:
        [before] = self._runner.run(CheckTrial([first], [f"steps={_STEPS // 2}"]))
        self._checked_facts(
            *self._runner.run(CheckTrial([second], goes_on=(before.trial, _STEPS // 2)))
        )
        if not first:
            return "a trial goes on from it"
        where = "another card" if second else "the CPU"
        return f"a trial goes on from it on {where}"

    def _ranks(self, cards: Sequence[str | None], backend: str) -> str:
        [context] = self._runner.run(CheckTrial(cards))
        used = {
            self._checked_facts(replace(context, rank=rank))["backend"]
            for rank in range(len(cards))
        }
        if used != {backend}:
            raise TrialFailed(f"they used {', '.join(used)}, not {backend}")
        return f"two ranks over {backend} get the result of one"

    def _checked_facts(self, context: Context) -> dict[str, Any]:
        """What the rank has noted. Fails if its weights aren't those of the trial on the CPU."""
        facts: dict[str, Any] = json.loads(
            (context.folder / f"rank{context.rank}.json").read_text()
        )
        for found, expected in zip(facts["weight"], self._expected or (), strict=False):
            if not math.isclose(found, expected, rel_tol=1e-2):
                raise TrialFailed(f"a weight came out as {found:.5g}, not {expected:.5g}")
        return facts


def _attempt(name: str, cure: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, CheckStatus.OK, check())
    except TrialFailed as error:
        return Finding(name, CheckStatus.FAILED, str(error).partition("\n")[0], _CURES[cure])


def show_checks(as_json: bool) -> None:
    """Prints the findings, and exits with 1 if a check has failed."""
    findings = []
    for finding in run_checks():
        findings.append(finding)
        if not as_json:
            say(_line(finding))
    tally = Counter(finding.status for finding in findings)
    if as_json:
        say(json.dumps(_report(findings), indent=2))
    else:
        say(", ".join(f"{number} {status}" for status, number in tally.items()) + ".")
    if tally[CheckStatus.FAILED]:
        raise SystemExit(1)


def _line(finding: Finding) -> str:
    cure = f"\n{'':27}Cure: {finding.cure}" if finding.cure else ""
    return f"{finding.status.value:<9}{finding.name:<17} {finding.detail}{cure}"


def _report(findings: list[Finding]) -> dict[str, object]:
    return {
        "ok": all(finding.status != CheckStatus.FAILED for finding in findings),
        "checks": list(map(asdict, findings)),
        "python": platform.python_version(),
        "packages": {name: found for name, found in packages().items() if name in _PACKAGES},
        "driver": driver_version(),
        "hardware": hardware(),
        "cards": list(map(asdict, detect_cards())),
    }
