"""The plan of `hetero vary`: another sweep's winners on their own seeds, with something changed."""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from hydra.errors import HydraException
from omegaconf import DictConfig

from hetero.config.methods import Method
from hetero.config.settings import Settings
from hetero.config.space.composing import Composer, missing_keys
from hetero.config.space.study import Study, request_of, settings_of
from hetero.config.space.variants import VariantPlan, VariantRun, VariedSpace, Winner, variants_of
from hetero.errors import UsageError
from hetero.launch.base_runs import BaseRuns, check_same_code
from hetero.launch.folder import CodeCopies
from hetero.launch.identity import CHANGES, VARIANTS, changeable_keys, is_under
from hetero.launch.origin import Origin
from hetero.launch.script import SweepCall, merged
from hetero.launch.winning_runs import WinningRuns
from hetero.record.checkpoints.weights import ORIGIN, Weights
from hetero.record.events import Fields
from hetero.record.history import HistoryReader
from hetero.record.manifest import read_manifest
from hetero.record.overrides import bare, key_of, parse
from hetero.record.trial import VARIANT
from hetero.views.wording.names import names_a_split
from hetero.views.wording.phrases import another_split

if TYPE_CHECKING:
    from hetero.engine.loop import Loop

# With one point to a search and the winners' own seeds, these would change nothing, or `base` too.
_NOT_FOR_VARIANTS = (
    *(
        f"hydra.sweeper.{name}"
        for name in (
            *("params", "for_each", "where", "enqueue", "warm_start", "prior", "n_trials"),
            *("seed", "repeat_top", "sampler", "scheduler", "storage"),
        )
    ),
    *("hydra/sweeper", "hydra.sweep.dir", "hydra.job.env_set"),
)


def split_overrides(
    overrides: Sequence[str], changeable: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The overrides that say how the sweep runs, such as its cluster, and those that vary it."""
    settings = []
    changes = []
    for line in overrides:
        try:
            override = parse(line)
        except HydraException as error:
            raise UsageError(f"'{line}' is not an override, such as lr=0.1: {error}") from None
        key = override.key_or_group
        if is_under(key, _NOT_FOR_VARIANTS):
            raise UsageError(
                f"{key} can't be set for variants, which have the winners' points, seeds and "
                "environment. Vary a key of the app's config."
            )
        is_live = is_under(key, tuple(changeable)) and not override.is_sweep_override()
        if override.is_hydra_override() or is_live:
            settings.append(line)
        else:
            changes.append(line)
    return settings, changes


class Typed(NamedTuple):
    """A launch's whole command, and those of its overrides that vary the winners."""

    command: Sequence[str] = ()
    changes: Sequence[str] = ()


@dataclass
class Variation(Origin):
    """The winners that a sweep varies, and how."""

    FIELD = "varies"

    folder: str
    arguments: list[str]
    each: bool
    from_checkpoint: bool
    # Each has the fields of a `Winner`; `candidates`, the number of points that it was chosen from
    # by these very runs; and `runs`, each with its `trial`, its `seed` and its `seeded_as`.
    winners: list[dict[str, Any]]
    seed: int
    max_t: int | None

    # The manifest has none of these. This sweep's folder, and what was typed for this launch.
    home: Path = Path()
    typed: Typed = field(default_factory=Typed)
    # The overrides and the variants of all launches so far, which the identity keeps.
    changes: list[str] = field(default_factory=list)
    variants: list[list[str]] = field(default_factory=list)
    # Only at the first launch.
    base_runs: BaseRuns | None = None

    @classmethod
    def begin(cls, source: WinningRuns, into: Path, typed: Typed, each: bool) -> "Variation":
        winners = [
            {
                "given": winner.given,
                "overrides": winner.runs[0].overrides,
                "candidates": winner.candidates,
                "runs": [
                    {"trial": run.number, "seed": run.seed, "seeded_as": run.rng_number}
                    for run in winner.runs
                ],
            }
            for winner in source.winners
        ]
        recorded = (str(source.folder), source.arguments, each, source.from_checkpoint, winners)
        return cls(
            *recorded, source.first_seed, source.max_t, into, typed, base_runs=BaseRuns(source)
        )

    @classmethod
    def resumed(cls, fields: Fields, identity: Fields, home: Path, typed: Typed) -> "Variation":
        changes = list(identity[CHANGES])
        return cls(**fields, home=home, typed=typed, changes=changes, variants=identity[VARIANTS])

    def fields(self) -> dict[str, Any]:
        names = ("folder", "arguments", "each", "from_checkpoint", "winners", "seed", "max_t")
        return {name: getattr(self, name) for name in names}

    def launch_fields(self) -> dict[str, Any]:
        return {"varies": Path(self.folder).name, "command": list(self.typed.command)}

    def study(self, config: DictConfig, arguments: Sequence[str], composer: Composer) -> Study:
        """Variants are only ever added, so an extension needn't name the old ones again."""
        self._add_variants(composer)
        live = changeable_keys(config)
        todays = [
            line
            for line in arguments
            if is_under(parse(line).key_or_group, live) and not parse(line).is_sweep_override()
        ]
        winners = [Winner(one["given"], merged(one["overrides"], todays)) for one in self.winners]
        varied = VariedSpace(winners, self.variants, composer)
        examples = tuple(tuple(plan.choice.overrides) for plan in varied.plans)
        configs = list(map(composer.compose, examples))
        settings = self._settings(settings_of(configs[0]))
        searches = tuple(replace(plan, runs=self._runs(plan, settings)) for plan in varied.plans)
        return Study(
            settings,
            varied.space,
            composer,
            searches,
            requests=tuple(dict.fromkeys(map(request_of, configs))),
            missing=tuple(dict.fromkeys(key for one in configs for key in missing_keys(one))),
            warnings=(*varied.warnings, *self._warnings()),
            examples=examples,
        )

    def _add_variants(self, composer: Composer) -> None:
        new = self.typed.changes
        if not new:
            return
        changes = [*self.changes, *new] if self.each else merged(self.changes, new)
        variants = list(self.variants)
        for variant in variants_of(changes, self.each, composer):
            if not any(_values(variant) == _values(known) for known in variants):
                variants.append(variant)
        if variants != self.variants:
            self.changes = changes
            self.variants = variants

    def _settings(self, asked: Settings) -> Settings:
        return replace(
            asked,
            n_trials=1,
            for_each=(VARIANT, *map(bare, self.winners[0]["given"])),
            enqueue=(),
            warm_start=(),
            where=(),
            engine="queue",
            storage=None,
            seed=self.seed,
            sampler=Method("grid"),
            scheduler=Method("fifo"),
            budget_key=None,
            max_t=self.max_t,
            # That of a test is all that it has.
            keep_checkpoints=max(asked.keep_checkpoints, int(self.from_checkpoint)),
        )

    def _runs(self, plan: VariantPlan, settings: Settings) -> dict[int, VariantRun]:
        """Under --from-checkpoint, a seed whose run has no result has no run here either."""
        known = {run["seed"]: run for run in self.winners[plan.winner]["runs"]}
        seeds = range(self.seed, self.seed + settings.repeats)
        if not self.from_checkpoint:
            return {seed: VariantRun(known.get(seed, {}).get("seeded_as")) for seed in seeds}
        if seeds[-1] > max(run["seed"] for winner in self.winners for run in winner["runs"]):
            raise UsageError(
                f"repeats is {settings.repeats}, but the winners have weights for fewer seeds. Add "
                f"seeds to {self.folder}, and vary that anew."
            )
        return {
            seed: VariantRun(run["seeded_as"], self._weights(run["trial"]))
            for seed, run in known.items()
            if seed in seeds
        }

    def _weights(self, trial: int) -> Weights:
        return Weights(self.home / ORIGIN / str(trial))

    def _warnings(self) -> list[str]:
        warnings = []
        outer = {bare(key) for key in self.winners[0]["given"]}
        for key in dict.fromkeys(map(key_of, self.changes)):
            if key in outer:
                warnings.append(
                    f"Each winner runs with the variant's {key}, but keeps its own as its name in "
                    f"results and tables. To choose among the winners, use --only {key}=VALUE."
                )
            if self.from_checkpoint and names_a_split(key):
                fair = "For a fair result on another split, leave out --from-checkpoint."
                warnings.append(f"{another_split(key)} {fair}")
        return warnings

    def identity(self, of_the_study: Fields, call: SweepCall) -> Fields:
        """No trial gets the command's own overrides, so another one would be lost in silence."""
        own = {key: value for key, value in of_the_study.items() if key != f"override {VARIANT}"}
        live = changeable_keys(call.config)
        own["command"] = sorted(one for one in call.arguments if not is_under(key_of(one), live))
        return {**own, CHANGES: self.changes, VARIANTS: self.variants}

    def check_extension(self, copies: CodeCopies, again: Collection[int]) -> None:
        history = HistoryReader(self.home).launched_history()
        staying = [run for run in history.state.trials.values() if run.number not in again]
        check_same_code(history, staying, copies)

    def take_code(self, copies: CodeCopies, config: DictConfig) -> None:
        """All of the other sweep's, so that a copied run keeps its number; and then today's."""
        for code in range(len(read_manifest(Path(self.folder))["code"])):
            copies.add_from(Path(self.folder), code)
        copies.add_todays(config, only_if_changed=True)

    def check(
        self,
        config: DictConfig,
        study: Study,
        copies: CodeCopies,
        composer_of: Callable[[int], Composer],
    ) -> list[str]:
        assert self.base_runs
        self.base_runs.compare(config, study, copies, composer_of)
        return self.base_runs.source.warnings

    def keep_files(self) -> None:
        if self.base_runs and self.from_checkpoint:
            self.base_runs.source.keep_weights(self._weights)

    def hand_over(self, loop: "Loop") -> None:
        """A crash may leave runs of `base` uncopied. The next launch runs those like any other."""
        if self.base_runs:
            self.base_runs.copy(loop)


def _values(variant: Sequence[str]) -> str:
    """The same for two spellings of a variant, such as with 0.001 and 1e-3."""
    overrides = map(parse, variant)
    pairs = {one.get_key_element(): one.value() for one in overrides}
    return json.dumps(pairs, sort_keys=True, default=str)
