"""Builds the search that the settings name."""

from concurrent.futures import Executor
from functools import partial

from hetero.config.settings import Settings
from hetero.config.space.searches import SearchPlan
from hetero.config.space.variants import VariantPlan
from hetero.search.budgets import BudgetSearch, as_reported
from hetero.search.interface import Search
from hetero.search.tune_search import TuneSearch
from hetero.search.variants import VariantSearch


def build_search(settings: Settings, plan: SearchPlan, refits: Executor | None = None) -> Search:
    """The search for one plan.

    `refits` runs the slow part of freeze_thaw's model. By default, a thread does.
    """
    if isinstance(plan, VariantPlan):
        return VariantSearch(settings, plan)
    if settings.budget_key:
        return BudgetSearch(settings, _by_steps(as_reported(settings), plan, refits))
    return _by_steps(settings, plan, refits)


def _by_steps(settings: Settings, plan: SearchPlan, refits: Executor | None) -> Search:
    if settings.scheduler.name != "freeze_thaw":
        return TuneSearch.of(settings, plan)
    # SciPy takes time to import.
    from hetero.search.freeze_thaw.model import ProcessModel
    from hetero.search.freeze_thaw.search import FreezeThaw

    return FreezeThaw(settings, plan, partial(ProcessModel, refits=refits))
