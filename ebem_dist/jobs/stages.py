"""Work that follows the labelling. To add some, write its function in a new file and list it here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ebem_dist.engine.tasks import Engine
from ebem_dist.jobs.kind import InputKind
from ebem_dist.settings import Settings
from ebem_dist.sources.listing.listing import Listing
from ebem_dist.store.root import Root

STAGES: dict[str, str] = {"objects": "ebem_dist.jobs.objects:measure_objects"}
"""By the setting that asks for each: module:function, which takes a `Labelled`."""


@dataclass(frozen=True)
class Labelled:
    """A store whose labels are published. A stage passes over the results that it has done before.

    What it stores at `root.folder_of(record) / BRANCH / escape(record.name)` is superseded and
    pruned along with that result.
    """

    root: Root
    settings: Settings
    kind: InputKind[Any]
    entries: Listing
    """The inputs that this run listed. `kind.opener()` opens them."""
    engine: Callable[[], Engine]
    """Starts the cluster, if that has not been needed yet."""
