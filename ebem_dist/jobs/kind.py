"""What the runner needs of a kind of input. The two kinds are images and points."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ebem_dist.columns import Spread
from ebem_dist.engine.shards import Piece
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputError
from ebem_dist.jobs.bulk import Unopened
from ebem_dist.jobs.fitting import Checkpoint
from ebem_dist.model.record import FittedModel
from ebem_dist.settings import Settings
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.listing import Listing
from ebem_dist.store.folder import Folder
from ebem_dist.store.records import Record

Input = TypeVar("Input")
Writer = Callable[[Sequence[Any]], list[Record]]
"""A function for the workers: it labels pieces, stores the labels, and gives a record for each."""


@dataclass
class InputKind(ABC, Generic[Input]):
    """`Input` is an entry whose header has been read. The runner calls the methods in this order."""

    settings: Settings
    output: Folder
    scratch: Folder
    """For files that the workers share until the run ends."""
    notes: list[str] = field(default_factory=list)
    """Decisions that the user should know of."""

    def takes_bulk(self, fits: bool) -> bool:
        """Whether workers may open small inputs in bulk, each batch by itself."""
        return False

    @property
    def shares_model(self) -> bool:
        """False if each input gets a model of its own."""
        return True

    @abstractmethod
    def entries(self, inputs: Sequence[str], spread: Spread) -> Listing:
        """List what the user named."""

    def fingerprint(self, entry: Entry) -> str:
        """Changes whenever the entry's result may have."""
        return entry.fingerprint

    @abstractmethod
    def opener(self) -> Callable[[Entry], Input]:
        """A function for the workers, which raises InputError for what cannot be used."""

    def task_memory(self, one: Input) -> float:
        """Bytes that a task needs for this input, where that is more than a window or shard takes."""
        return 0

    @abstractmethod
    def admit(
        self, engine: Engine, inputs: dict[str, Input], model: FittedModel | None
    ) -> dict[str, InputError]:
        """Settle the common format, and give the error of each input that does not have it."""

    @abstractmethod
    def pieces(self, one: Input) -> Sequence[Piece]:
        """The parts of an input that tasks can read independently."""

    @abstractmethod
    def fit(
        self, engine: Engine, inputs: list[Input], unopened: Sequence[Unopened], memo: Checkpoint
    ) -> FittedModel:
        """Called only if the inputs share a model, and there is none yet.

        There are `unopened` ones only if the kind `takes_bulk`.
        """

    @abstractmethod
    def branches(self) -> list[str]:
        """The groups of a generation below which the writer writes."""

    @abstractmethod
    def writer(self, generation: Folder, model: FittedModel | None) -> Writer:
        """`model` has its legend, or is None if the inputs share none."""

    @abstractmethod
    def batch_limits(self) -> tuple[int, int]:
        """The rows or pixels, and the pieces, that fill a labelling task."""
