"""What `hetero continue` and `hetero vary` have in common: a sweep that begins from another's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from omegaconf import DictConfig

from hetero.config.space.composing import Composer
from hetero.config.space.study import Study
from hetero.launch.folder import CodeCopies
from hetero.launch.script import SweepCall
from hetero.record.events import Fields

if TYPE_CHECKING:
    from hetero.engine.loop import Loop


class Origin(ABC):
    """The trials of another sweep that this one begins from. It is read back from the manifest."""

    # Its name in the manifest.
    FIELD: ClassVar[str]
    # That sweep's folder, and the overrides that it was launched with.
    folder: str
    arguments: list[str]

    @abstractmethod
    def fields(self) -> dict[str, Any]:
        """What the manifest keeps of it."""

    def launch_fields(self) -> dict[str, Any]:
        """What each `launched` event says of it."""
        return {}

    @abstractmethod
    def study(self, config: DictConfig, arguments: Sequence[str], composer: Composer) -> Study:
        """In place of the study that the config describes."""

    def identity(self, of_the_study: Fields, call: SweepCall) -> Fields:
        """What a later launch must agree with."""
        return of_the_study

    @abstractmethod
    def hand_over(self, loop: "Loop") -> None:
        """After the replay: gives trials the course that they have had in the other sweep."""

    def check_extension(self, copies: CodeCopies, again: Collection[int]) -> None:  # noqa: B027
        """Refuses new runs that couldn't be compared with those that don't run `again`."""

    # Only a first launch calls these, so only that needs the other sweep.

    @abstractmethod
    def take_code(self, copies: CodeCopies, config: DictConfig) -> None:
        """Gives the new folder its copies of the project."""

    @abstractmethod
    def check(
        self,
        config: DictConfig,
        study: Study,
        copies: CodeCopies,
        composer_of: Callable[[int], Composer],
    ) -> list[str]:
        """Compares today's inputs with those of the other sweep. Refuses, or gives warnings."""

    def keep_files(self) -> None:  # noqa: B027
        """Takes what later launches need of the other sweep's folder. Nothing can refuse now."""
