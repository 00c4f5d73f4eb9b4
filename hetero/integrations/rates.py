"""Keeps an optimiser's rates and schedules across a restart, with the settings of today's config.

A checkpoint puts back a scheduler's settings along with its place. PBT and `hetero continue` change
the settings, and only the place is to stay.
"""

import inspect
import math
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, SequentialLR

import hetero
from hetero.integrations.restoring import begin_again, remark, stop_sweep

_Numbers = dict[str, Any]

# What torch's schedulers keep of their place, and of the rates that a new `lr` scales.
_PLACE = {"last_epoch", "_step_count", "T_cur", "T_i", "best", "num_bad_epochs", "cooldown_counter"}
_RATES = {"base_lrs", "max_lrs", "_init_lrs", "_last_lr"}

_JUMP = (
    "The learning rate jumps from {:.3g} to {:.3g} where the trial goes on, since its schedule has "
    "the length and settings that the config now gives."
)
_CANT_FOLLOW = (
    "The config gives the schedule {} other settings than its checkpoint has, and it can't take "
    "them part-way: {}. Leave the schedule's settings as they were, or train anew with these."
)


class RateKeeper:
    """Follows one optimiser and its schedulers. Make it before any checkpoint is loaded."""

    def __init__(self, optimizer: Any, schedulers: Iterable[Any]) -> None:
        self._optimizer = optimizer
        self._schedulers = [each for each in schedulers if hasattr(each, "state_dict")]
        self._built_groups = [_numbers(group) for group in optimizer.param_groups]
        self._built_states = [_copy(each.state_dict()) for each in self._schedulers]

    def state_dict(self) -> dict[str, Any]:
        """Plain data for the checkpoint, beside the optimiser's and the schedulers' own."""
        return {
            "settings": [_settings(numbers) for numbers in self._built_groups],
            "schedules": self._schedules(),
            "reached": [_numbers(group) for group in self._optimizer.param_groups],
            "run": hetero.get_context().run_id,
        }

    def restore(self, saved: dict[str, Any], pace: float = 1.0) -> None:
        """Call it once the optimiser and the schedulers have loaded their own states.

        Only `settings` has to be in `saved`. `pace` is the schedulers' steps to an epoch now, over
        those at the save, which differ where more workers make fewer updates.
        """
        groups = self._optimizer.param_groups
        reached = saved.get("reached", groups)
        if len(reached) != len(groups):
            begin_again("The optimiser's parameter groups change while it trains")
        for group, numbers in zip(groups, reached, strict=True):
            _assign(group, _numbers(numbers))
        rates = self._rates()
        # Of another run, as under PBT and `hetero continue`. No state shows a function's settings.
        is_inherited = saved.get("run") != hetero.get_context().run_id
        has_new_function = [is_inherited and _has_new_function(each) for each in self._schedulers]
        then = saved.get("schedules") or self._loaded_schedules()
        self._follow_settings(saved["settings"])
        for index, (old, new) in enumerate(zip(then, self._schedules(), strict=False)):
            if old == new and not has_new_function[index]:
                continue
            if _goes_by_count(self._schedulers[index]):
                self._replay(index, pace)
                if is_inherited:
                    _remark_on_jump(rates, self._rates())
            else:
                changed = [name for name in new["settings"] if _differs(name, old, new)]
                built = self._built_states[index]
                state = self._schedulers[index].state_dict()
                state.update({name: _copy(built[name]) for name in changed})
                self._schedulers[index].load_state_dict(state)

    def _rates(self) -> list[float]:
        return [float(group.get("lr") or 0) for group in self._optimizer.param_groups]

    def _schedules(self) -> list[dict[str, Any]]:
        return list(map(_schedule, self._schedulers, self._built_states))

    def _loaded_schedules(self) -> list[dict[str, Any]]:
        """The settings that the schedulers have loaded. Only torch's can be told from the place."""
        return [
            _schedule(each, each.state_dict() if _is_of_torch(each) else built)
            for each, built in zip(self._schedulers, self._built_states, strict=True)
        ]

    def _follow_settings(self, then: Sequence[_Numbers]) -> None:
        """Apply the groups' numbers that have changed. A new `lr` scales the schedule."""
        groups = self._optimizer.param_groups
        now = map(_settings, self._built_groups)
        ratios = [1.0] * len(groups)
        for index, (group, old, new) in enumerate(zip(groups, then, now, strict=False)):
            changed = {name: new[name] for name in new.keys() & old if new[name] != old[name]}
            if "lr" in changed and old["lr"]:
                ratios[index] = changed.pop("lr") / old["lr"]
                scaled = group.keys() & {"lr", "initial_lr", "max_lr", "min_lr"}
                _assign(group, {name: group[name] * ratios[index] for name in scaled})
            _assign(group, changed)
        if any(ratio != 1.0 for ratio in ratios):
            for scheduler in self._schedulers:
                _scale(scheduler, ratios)

    def _replay(self, index: int, pace: float) -> None:
        """Step a scheduler from its start, as the config has built it, to the place it had."""
        scheduler = self._schedulers[index]
        groups = self._optimizer.param_groups
        name = type(scheduler).__name__
        if len(groups) != len(self._built_groups):
            stop_sweep(_CANT_FOLLOW.format(name, "its optimiser has gained parameter groups"))
        if len(self._schedulers) > 1:
            stop_sweep(_CANT_FOLLOW.format(name, "another scheduler sets the same rates"))
        place = round(_place(scheduler) * pace)
        for group, numbers in zip(groups, self._built_groups, strict=True):
            _assign(group, numbers)
        scheduler.load_state_dict(_copy(self._built_states[index]))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the optimiser hasn't stepped in between
            try:
                for _ in range(place - _place(scheduler)):
                    scheduler.step()
            except ValueError as error:
                stop_sweep(_CANT_FOLLOW.format(name, str(error).rstrip(".")))


def _numbers(group: dict[str, Any]) -> _Numbers:
    """The numbers of a parameter group."""
    numbers = {name: value for name, value in group.items() if _is_numeric(value)}
    for name in group.keys() & {"lr", "initial_lr"}:
        if isinstance(group[name], torch.Tensor):
            numbers[name] = float(group[name])
    return numbers


def _is_numeric(value: object) -> bool:
    if isinstance(value, tuple | list) and value:
        return all(map(_is_numeric, value))
    return isinstance(value, int | float) and not isinstance(value, bool)


def _assign(group: dict[str, Any], numbers: _Numbers) -> None:
    for name, value in numbers.items():
        if isinstance(group.get(name), torch.Tensor):
            group[name].fill_(value)
        else:
            group[name] = value


def _settings(numbers: _Numbers) -> _Numbers:
    """A group's numbers as the config has set them. A schedule may have begun its warm-up."""
    settings = dict(numbers)
    settings["lr"] = settings.pop("initial_lr", settings.get("lr"))
    return settings


def _schedule(scheduler: Any, state: dict[str, Any]) -> dict[str, Any]:
    """What the config has set. Transformers gives a `LambdaLR` its length as a `partial`'s."""
    functions = [each for each in getattr(scheduler, "lr_lambdas", ()) if isinstance(each, partial)]
    return {
        "kind": type(scheduler).__name__,
        "settings": _plain(state),
        "functions": [(getattr(f.func, "__name__", ""), _plain(f.keywords)) for f in functions],
    }


def _differs(name: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    return bool(old["settings"].get(name) != new["settings"][name])


def _plain(state: Any) -> Any:
    """The settings in a scheduler's state, as far as they are plain data."""
    if isinstance(state, dict):
        return {key: _plain(state[key]) for key in state if key not in _PLACE | _RATES}
    if isinstance(state, list | tuple):
        return list(map(_plain, state))
    return state if isinstance(state, int | float | str) else None


def _copy(state: Any) -> Any:
    """A copy of the lists and dictionaries alone, since a state may refer to a whole trainer."""
    if type(state) is dict:
        return {key: _copy(value) for key, value in state.items()}
    if type(state) is list:
        return list(map(_copy, state))
    return state


def _parts(scheduler: Any) -> Sequence[Any]:
    return getattr(scheduler, "_schedulers", ())


def _place(scheduler: Any) -> int:
    """How often it has stepped. Of a chain, only the parts count that."""
    if hasattr(scheduler, "last_epoch"):
        return int(scheduler.last_epoch)
    return _place(_parts(scheduler)[0])


def _is_of_torch(scheduler: Any) -> bool:
    is_own = type(scheduler).__module__ == LRScheduler.__module__
    return is_own and all(map(_is_of_torch, _parts(scheduler)))


def _goes_by_count(scheduler: Any) -> bool:
    """Whether its rates follow from its number of steps alone, and from no metric."""
    arguments = inspect.signature(scheduler.step).parameters
    return isinstance(scheduler, LRScheduler) and arguments.keys() <= {"epoch"}


def _has_new_function(scheduler: Any) -> bool:
    """Whether a `LambdaLR` in it gives another rate for its place than it gave before the save."""
    if isinstance(scheduler, LambdaLR):
        factors = (function(scheduler.last_epoch) for function in scheduler.lr_lambdas)
        rates = zip(scheduler.base_lrs, factors, scheduler.get_last_lr(), strict=False)
        return not all(math.isclose(base * factor, last) for base, factor, last in rates)
    parts = _parts(scheduler)
    if isinstance(scheduler, SequentialLR):
        parts = [part for part in parts if part.last_epoch >= 0]
    return any(map(_has_new_function, parts))


def _scale(scheduler: Any, ratios: Sequence[float]) -> None:
    """Multiply a schedule's rates, and those of the schedules inside it, by each group's ratio."""
    for name in vars(scheduler).keys() & _RATES:
        rates = getattr(scheduler, name)
        setattr(scheduler, name, [rate * ratio for rate, ratio in zip(rates, ratios, strict=False)])
    for part in _parts(scheduler):
        _scale(part, ratios)


def _remark_on_jump(before: Sequence[float], after: Sequence[float]) -> None:
    for old, new in zip(before, after, strict=True):
        if not math.isclose(old, new, rel_tol=0.01):
            remark(_JUMP.format(old, new))
            return
