"""What the driver needs of a kind of input, and what the two kinds share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Generic, TypeVar

from ebem_dist.arrays import Array
from ebem_dist.engine.shards import Piece, Shards
from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import EbemError, InputError
from ebem_dist.fs import look_up, redact
from ebem_dist.growth.fitting import fit
from ebem_dist.growth.options import FitOptions
from ebem_dist.growth.result import Step
from ebem_dist.imaging.features import Features
from ebem_dist.jobs.settings import Settings
from ebem_dist.model.legend import Legend
from ebem_dist.model.record import FittedModel
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.sources.listing.search import unchanged
from ebem_dist.store.folder import Folder
from ebem_dist.store.records import Bundle, Record, Status
from ebem_dist.store.root import read_bundle, write_bundle

CHANGED = "it changed while it was being read, and will be taken up by the next run"
EMPTY = "it has no valid pixel; check its mask, alpha channel or no-data value"
CRASHED = (
    "it stopped every worker that tried it, by a crash in its decoder or for lack of memory; "
    "save it again in another form, or give the workers more memory"
)


Input = TypeVar("Input")


@dataclass
class Work(ABC, Generic[Input]):
    """One kind of input. `Input` is an entry once it has been opened."""

    settings: Settings
    output: Folder
    notes: list[str] = field(default_factory=list)
    """Decisions that the user should know of."""

    @abstractmethod
    def entries(self, inputs: Sequence[str]) -> list[Entry]: ...

    def fingerprint(self, entry: Entry) -> str:
        return entry.fingerprint

    @abstractmethod
    def opener(self) -> Callable[[Entry], Input]:
        """A function for the workers, which raises InputError for what cannot be used."""

    @abstractmethod
    def admit(
        self, engine: Engine | None, inputs: dict[str, Input], fitted: FittedModel | None
    ) -> dict[str, str]:
        """Settle the common format, and give the cause for each input that does not have it."""

    @abstractmethod
    def pieces(self, one: Input) -> Sequence[Piece]: ...

    @abstractmethod
    def fit(self, engine: Engine, inputs: list[Input], memo: "Checkpoint") -> FittedModel | None:
        """None if each input gets a model of its own."""

    @abstractmethod
    def branches(self) -> list[str]: ...

    @abstractmethod
    def writer(
        self, generation: Folder, fitted: FittedModel | None, legend: Legend | None
    ) -> Callable[[Sequence[Any]], list[Record]]:
        """A function for the workers: it labels pieces, and gives a record for each."""

    def batch_limits(self) -> tuple[int, int]:
        """The rows or pixels, and the pieces, that fill a labelling task."""
        return 1 << 22, 128


@contextmanager
def steady(entry: Entry) -> Iterator[None]:
    """Whatever is read inside is from the file as it was listed, or else this raises."""
    try:
        yield
    except InputError:
        if not unchanged(entry):
            raise _changed(entry) from None
        raise
    if not unchanged(entry):
        raise _changed(entry)


def _changed(entry: Entry) -> InputError:
    if all(look_up(path) for path in entry.paths):
        return InputError(CHANGED)
    return InputError("it vanished during the run; put it back, or run again without it")


def cause_of(error: Exception) -> str:
    """Why one input failed. Errors that concern the whole run are raised again."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, EbemError):
        raise error
    if isinstance(error, MemoryError):
        return "there was not enough memory for it; allow more, or use fewer --workers"
    return redact(f"an unexpected error stopped it ({type(error).__name__}: {error})")


def failure(name: str, cause: str) -> Record:
    statuses: dict[str, Status] = {CHANGED: "pending", EMPTY: "empty"}
    return Record(name, "", statuses.get(cause, "failed"), cause)


def add_up(parts: Sequence[Record]) -> Record:
    """The record of an input from those of its pieces."""
    if undone := [part for part in parts if part.status != "done"]:
        return min(undone, key=lambda part: (part.status != "pending", part.cause))
    counts = tuple(map(sum, zip_longest(*(part.counts for part in parts), fillvalue=0)))
    return replace(parts[0], counts=counts, unexplained=sum(part.unexplained for part in parts))


def fit_shards(
    source: Shards, plan: FitOptions, names: Sequence[str], features: Features | None
) -> FittedModel:
    """Fit, and show each step as it is taken."""
    progress = source.engine.progress

    def observe(step: Step) -> None:
        k, gap = len(step.gaps), step.gaussianity
        figures = {"k": k, "log_likelihood": step.log_likelihood, "gaussianity": gap}
        progress.update(urgent=True, note=f"K={k}, Gaussianity {gap:.3f}", **figures)

    with progress.stage("Fitting"):
        summary = source.summary(plan.seed)
        outcome = fit(source, plan, threads=source.engine.threads, observe=observe, summary=summary)
        return FittedModel.of(outcome, names, features, summary)


@dataclass(frozen=True)
class Checkpoint:
    """The result of each pass over the data. A fit is deterministic, so a rerun replays it."""

    folder: Folder

    def recall(self, key: str) -> list[Array] | None:
        bundle = read_bundle(self.folder / key)
        return None if bundle is None else list(bundle.arrays.values())

    def keep(self, key: str, arrays: Sequence[Array]) -> None:
        write_bundle(self.folder / key, Bundle({}, {str(i): a for i, a in enumerate(arrays)}))


def open_all(entries: Sequence[Entry], opener: Callable[[Entry], Any]) -> list[tuple[str, Any]]:
    """Each name with its opened input, or with the record of its failure."""
    found = []
    for entry in entries:
        try:
            with steady(entry):
                one = opener(entry)
        except Exception as error:
            one = failure(entry.name, cause_of(error))
        found.append((entry.name, one))
    return found
