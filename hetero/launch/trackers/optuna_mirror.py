"""`storage`: a thread that follows the journal, and mirrors each search as an Optuna study."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hetero.config.settings import Settings
from hetero.config.space.study import Study
from hetero.errors import UsageError
from hetero.record.held_folder import HeldFolder
from hetero.secrets import active_secrets

if TYPE_CHECKING:
    from hetero.launch.trackers.optuna_study import MirroredStudy

_EVERY_SECONDS = 1.0
# At the end, a storage that has taken nothing for so long is given up on.
_PATIENCE_SECONDS = 30


def check_optuna() -> None:
    try:
        import optuna
    except ImportError:
        raise UsageError("hydra.sweeper.storage needs hetero's extra 'optuna'.") from None
    if tuple(map(int, optuna.__version__.split(".")[:2])) < (3, 1):
        raise UsageError(
            f"hydra.sweeper.storage needs Optuna 3.1 or later, but this is {optuna.__version__}. "
            "Upgrade it, which Hydra's Optuna sweeper doesn't allow, or set storage to null."
        )


class OptunaMirror:
    """Copies the sweep's trials into an Optuna storage while it runs."""

    def __init__(
        self, study: Study, folder: HeldFolder, earlier: Sequence[Sequence[str]] = ()
    ) -> None:
        """Refuses a storage that can't be opened, or whose study of that name has other aims.

        Those may be the directions of an `earlier` launch, since a sweep can be ranked again.
        """
        check_optuna()
        import optuna

        from hetero.launch.trackers.optuna_study import OptunaTrials

        self._settings = study.settings
        self._folder = folder
        self._trials = OptunaTrials(folder.opened_at, study.space)
        self._studies: dict[str, MirroredStudy] = {}
        self._written: set[int] = set()
        self._warnings: dict[str, None] = {}
        self._closing = threading.Event()
        self._advanced = time.monotonic()
        try:
            self._storage = optuna.storages.get_storage(self._settings.storage)
            existing = self._storage.get_all_studies()
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise UsageError(
                f"hydra.sweeper.storage can't be opened: {reason} It must be a database's URL, "
                "such as sqlite:///optuna.db."
            ) from None
        for other in existing:
            directions = [direction.name.lower() for direction in other.directions]
            if directions not in map(list, earlier):
                _check_directions(self._settings, other.study_name, directions)

    @contextmanager
    def following(self, warn: Callable[[str], None]) -> Iterator[None]:
        """Mirrors meanwhile. Its end waits until the storage has all that the journal has."""
        thread = threading.Thread(target=self._follow, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._advance()
            self._closing.set()
            while thread.is_alive() and time.monotonic() < self._advanced + _PATIENCE_SECONDS:
                thread.join(0.1)
            if thread.is_alive():
                self._note_failure("it doesn't answer")
            for text in list(self._warnings):
                warn(text)

    def _follow(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_EVERY_SECONDS)
            if self._folder.has_moved:  # another journal may be there. The resume catches up.
                return
            try:
                self._trials.read(lambda event: self._advance())
                self._write(whole=is_last or not self._studies)
            except UsageError as damage:
                self._warnings[f"The Optuna storage lacks results. {damage}"] = None
                return
            except Exception as error:
                self._studies.clear()  # so the next round reads what the storage has
                if is_last:
                    self._note_failure(f"{type(error).__name__}: {error}".partition("\n")[0])

    def _write(self, whole: bool) -> None:
        trials = self._trials
        state = self._trials.state
        numbers = sorted(state.trials.keys() if whole else trials.changed & state.trials.keys())
        searches: dict[int, list[int]] = {}
        if whole:  # steering may have withdrawn a search's only trials
            searches = {search: [] for search in self._written}
        for number in numbers:
            searches.setdefault(state.trials[number].search, []).append(number)
        for search, own in searches.items():
            study = self._study(search)
            self._written.add(search)
            wanted = [trials.frozen(state.trials[n]) for n in own]
            if whole:
                study.settle(wanted, self._advance)
                continue
            for trial in wanted:
                study.put(trial)
                self._advance()
        trials.changed.clear()

    def _study(self, search: int) -> "MirroredStudy":
        from hetero.launch.trackers.optuna_study import MirroredStudy

        state = self._trials.state
        settings = self._settings
        began = time.strftime("hetero-%Y%m%d-%H%M%SZ", time.gmtime(state.began))
        given = ",".join(f"{key}={value}" for key, value in state.searches[search]["for"].items())
        name = settings.study_name or began
        if given:
            name += f"/{active_secrets().mask(given)}"
        if name not in self._studies:
            directions = settings.objective.directions
            sweep = self._trials.sweep_id
            self._studies[name] = MirroredStudy(
                self._storage, name, directions, sweep, self._warnings.setdefault
            )
        return self._studies[name]

    def _advance(self) -> None:
        self._advanced = time.monotonic()

    def _note_failure(self, reason: str) -> None:
        text = f"The Optuna storage lacks results ({reason}). A resume of the sweep adds them."
        self._warnings[text] = None


def _check_directions(settings: Settings, name: str, theirs: list[str]) -> None:
    own = list(settings.objective.directions)
    if settings.for_each:
        is_ours = name.startswith(f"{settings.study_name}/")
    else:
        is_ours = name == settings.study_name
    if is_ours and own != theirs:
        raise UsageError(
            f"The study {name} in hydra.sweeper.storage has the directions {theirs}, but this "
            f"sweep has {own}. Choose another study_name."
        )
