"""Reading the headers of the inputs to do, for a run and for a dry run alike."""

from collections.abc import Callable, Sequence
from typing import Any

from ebem_dist.engine.tasks import Engine
from ebem_dist.errors import InputCrashed
from ebem_dist.jobs.failures import failure, steady
from ebem_dist.jobs.plan import RunPlan
from ebem_dist.sources.listing.entry import Entry
from ebem_dist.store.records import Record


def open_inputs(plan: RunPlan, engine: Engine) -> tuple[dict[str, Any], list[Record]]:
    """The usable inputs by name, in the order of the listing, and the records of the others."""
    todo, kind = plan.changes.todo, plan.kind
    found: dict[str, Any] = {}
    step = max(1, min(512, len(todo) // (2 * engine.slots)))
    batches = (todo[start : start + step] for start in range(0, len(todo), step))
    for results in engine.map("open", _open_all, batches, _crashed, kind.opener()):
        found.update(results)
        engine.progress.update(done=len(found))
    failed = [one for one in found.values() if isinstance(one, Record)]
    inputs = {e.name: found[e.name] for e in todo if not isinstance(found[e.name], Record)}
    for name, error in (kind.admit(engine, inputs, plan.model) if inputs else {}).items():
        del inputs[name]
        failed.append(failure(name, error))
    return inputs, failed


def _crashed(entry: Entry) -> tuple[str, Any]:
    return entry.name, failure(entry.name, InputCrashed())


def _open_all(entries: Sequence[Entry], opener: Callable[[Entry], Any]) -> list[tuple[str, Any]]:
    """Each name with its opened input, or with the record of its failure."""
    found = []
    for entry in entries:
        try:
            with steady(entry):
                one = opener(entry)
        except Exception as error:
            one = failure(entry.name, error)
        found.append((entry.name, one))
    return found
