"""The store's root and its generations. Rewriting the root is what commits any change."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ebem_dist import fs
from ebem_dist.errors import UsageError
from ebem_dist.model.label import Label
from ebem_dist.settings import Settings
from ebem_dist.store import format1
from ebem_dist.store.bundles import BACKUP, read_either, write_bundle, write_twice
from ebem_dist.store.folder import METADATA, Damaged, Folder, StoreError
from ebem_dist.store.lease import Lease
from ebem_dist.store.manifest import Manifest
from ebem_dist.store.records import Record
from ebem_dist.store.segments import ROWS, Segment, to_lines

if TYPE_CHECKING:
    from ebem_dist.model.record import FittedModel

FORMAT = 2
COPIED_INPUTS = "inputs"
"""The folder of a store that holds the arrays and frames that were given from memory."""
_BLANK: dict[str, Any] = {
    "format": FORMAT,
    "current": None,
    "building": None,
    "generations": 0,
    "manifest": [],
    "building_manifest": [],
    "runs": [],
    "edits": {},
}
_MOST_SEGMENTS = 16
"""More small segments than this are joined when a run ends."""


def number_of(generation: str) -> int:
    return int(generation[1:] or 0)


def _attributes(folder: Folder) -> dict[str, Any]:
    return dict(folder.required_node()["attributes"])


class Generation:
    """One version of the model and the labelling settings, with the results that it made."""

    def __init__(self, root: "Root", name: str) -> None:
        self.name, self.folder, self._root = name, root.folder / name, root
        self.attributes = read_either(root.folder, name, _attributes)
        if "numbering" not in self.attributes:
            self.attributes = format1.generation_attributes(self.attributes, name, root.kind)

    @cached_property
    def settings(self) -> Settings:
        groups = self.attributes["settings"].values()
        return Settings.of(self._root.kind, {k: v for own in groups for k, v in own.items()})

    @property
    def labels(self) -> list[Label]:
        return [Label(**label) for label in self.attributes.get("labels", ())]

    @property
    def edits(self) -> dict[str, Any]:
        """What `ebem classes` changed of its labels, as the root keeps it."""
        return dict(self._root.state["edits"].get(self.attributes["numbering"], {}))

    @property
    def is_ready(self) -> bool:
        """Whether its model, if it has one, and its labels are settled."""
        return "labels" in self.attributes

    @cached_property
    def model(self) -> "FittedModel | None":
        """None until it is ready, and where each image has a model of its own."""
        if not self.attributes.get("labels"):
            return None
        if self._root.format == 1:
            from ebem_dist.store.format1.models import read_model

            return read_model(self.folder / "model", self.settings.labelling.group, self.labels)
        from ebem_dist.store.model_schema import decode

        path = f"{self.name}/model/record"
        return decode(read_either(self._root.folder, path, Folder.read_array).tobytes())

    def model_facts(self) -> dict[str, Any]:
        """The model's attributes and its mixture as JSON, read without importing the mathematics."""

        def read(folder: Folder) -> dict[str, Any]:
            facts = _attributes(folder)
            names = {"numbers", "weights", "means", "covariances", "columns"} & {
                *facts.pop("arrays")
            }
            return facts | {name: (folder / name).read_array().tolist() for name in sorted(names)}

        return read_either(self._root.folder, f"{self.name}/model", read) if self.labels else {}

    def settle(self, model: "FittedModel | None", branches: list[str], **attributes: Any) -> None:
        """Store the model. `branches` are the groups below which workers will write."""
        self._root.check_lease()
        if model is not None:
            from ebem_dist.store.model_schema import to_bundle

            bundle = to_bundle(model)
            write_twice(self._root.folder, f"{self.name}/model", lambda f: write_bundle(f, bundle))
        labels = model.legend.labels if model and model.legend else []
        self.model = model
        self.change(labels=[asdict(label) for label in labels], branches=branches, **attributes)
        (self.folder / "checkpoint").remove()

    def change(self, **attributes: Any) -> None:
        self._root.check_lease()
        self.attributes |= attributes
        write_twice(self._root.folder, self.name, lambda f: f.write_group(self.attributes))

    def prepare(self, revision: str) -> Folder:
        """The folder below which results go, with its groups made."""
        folder = self.folder / revision if revision else self.folder
        groups = [folder / branch for branch in self.attributes["branches"]]
        for group in [folder, *groups] if revision else groups:
            if group.read(METADATA) is None:
                group.write_group()
        return folder


class Root:
    def __init__(self, folder: Folder, state: dict[str, Any], lease: Lease | None = None) -> None:
        self.folder, self.lease, self.state = folder, lease, _BLANK | state
        self._generations: dict[str, Generation] = {}

    @classmethod
    def open(cls, folder: Folder) -> "Root":
        state = _state(folder)
        if state is None:
            raise UsageError(f"There is no ebem store at {folder}. Check the path.")
        return cls(folder, state)

    @classmethod
    def peek(cls, folder: Folder, kind: str) -> "Root | None":
        """The store that a run would continue, or None if the place is free."""
        state = _state(folder)
        if state is None:
            try:
                taken = [
                    n
                    for n in folder.children()
                    if not n.endswith(".partial") and n != COPIED_INPUTS
                ]
            except NotADirectoryError:
                taken = [METADATA]
            if taken and _state(folder) is None:
                raise UsageError(
                    f"{folder} exists and is not an ebem store, so it was left alone. "
                    "Choose another output."
                )
            return None
        if state["kind"] != kind and state["current"]:
            raise UsageError(f"{folder} holds results for {state['kind']}. Choose another output.")
        return cls(folder, state | {"kind": kind})

    @classmethod
    @contextmanager
    def writing(cls, folder: Folder, kind: str) -> Iterator["Root"]:
        """Hold the store's lease. A store of format 1 is read as it is until the first commit."""
        if cls.peek(folder, kind) is None:
            with suppress(FileExistsError):  # Another run was first, and the lease decides.
                folder.write_group({"ebem": _BLANK | {"kind": kind}}, exclusive=True)
        lease = Lease(folder)
        try:
            yield cls(folder, (_state(folder) or {}) | {"kind": kind}, lease)
        finally:
            lease.release()

    @property
    def format(self) -> int:
        return int(self.state["format"])

    @property
    def kind(self) -> str:
        """Either "images" or "points"."""
        return str(self.state["kind"])

    def generation(self, name: str) -> Generation:
        if name not in self._generations:
            self._generations[name] = Generation(self, name)
        return self._generations[name]

    @property
    def current(self) -> Generation | None:
        return self.generation(name) if (name := self.state["current"]) else None

    @property
    def building(self) -> Generation | None:
        """One that readers do not see yet. What format 1 left half made is begun again."""
        with suppress(Damaged):
            if self.state["building"] and self.format > 1:
                return self.generation(self.state["building"])
        return None

    def require_current(self) -> Generation:
        if (generation := self.current) is None:
            raise UsageError(
                f"{self.folder} holds no result yet. Let its first run finish, or run it again."
            )
        return generation

    def folder_of(self, record: Record) -> Folder:
        return self.folder / record.folder

    @cached_property
    def manifest(self) -> Manifest:
        """What readers see."""
        while True:
            try:
                if self.format == 1:
                    return Manifest(
                        Segment.from_lines(
                            to_lines([*format1.read_records(self.folder, self.state["current"])])
                        )
                    )
                return Manifest(self.segments("manifest"))
            except Damaged:
                state = _BLANK | (_state(self.folder) or {})
                if self.lease is not None or state == self.state:
                    raise
                self.state = state  # A run joined the segments while they were being read.

    def segments(self, log: str) -> list[Segment]:
        """Those of "manifest", or of "building_manifest"."""
        return [read_either(self.folder, f"manifest/{n}", Segment.read) for n in self.state[log]]

    def run_names(self) -> list[str]:
        """Oldest first."""
        if self.format == 1:
            return [name for name in (self.folder / "runs").children() if name[0].isdigit()]
        return list(self.state["runs"])

    def runs(self, last: int | None = None) -> list[dict[str, Any]]:
        """Oldest first. One whose record is damaged is left out, as no result depends on it."""
        found = []
        for name in self.run_names()[-(last or 0) :]:
            with suppress(Damaged):
                found.append(_attributes(self.folder / "runs" / name))
        return found

    def check_lease(self) -> None:
        if self.lease is None:
            raise StoreError(f"{self.folder} is open for reading only.")
        self.lease.check()

    def commit(self, **changes: Any) -> None:
        """Change the root, once all that it points to is safely on the disk."""
        self.check_lease()
        if self.format == 1:
            self._migrate()
        if (self.folder / BACKUP / "manifest").read(METADATA) is None:
            write_twice(self.folder, "manifest", Folder.write_group)
        self.state = self.state | changes
        with self.folder.reporting("write"):
            (self.folder / BACKUP).write_group({"ebem": self.state})
            fs.flush(self.folder.url)
            self.folder.write_group({"ebem": self.state})

    def _migrate(self) -> None:
        """Add what format 2 needs beside the labels. Until the commit, it is still format 1."""
        rows, runs, current = self.manifest.compacted(), self.run_names(), self.current
        if current is not None:
            if model := current.model:
                from ebem_dist.store.model_schema import encode

                format1.add_record(self.folder, f"{current.name}/model", encode(model))
            current.change()
        segments = [segment.write(self.folder) for segment in rows]
        self.state |= {"format": FORMAT, "manifest": segments, "runs": runs, "building": None}

    def append(self, lines: bytes, segments: Iterable[Segment] = ()) -> None:
        """Add rows in one commit: those given as JSON lines, and then those of whole segments.

        While a generation is being built, they go to what it will publish.
        """
        if segments := [*Segment.from_lines(lines), *segments]:
            self.check_lease()
            manifest, log = (
                self.manifest,
                "building_manifest" if self.state["building"] else "manifest",
            )
            self.commit(**{log: self.state[log] + [one.write(self.folder) for one in segments]})
            if log == "manifest":
                manifest.extend(segments)

    def begin(self, attributes: dict[str, Any]) -> Generation:
        """A new generation beside the current one, in place of any that was being built."""
        self.abandon()
        number = self.state["generations"] + 1
        name = f"g{number}"
        attributes = {"numbering": name, "lineage": name} | attributes
        write_twice(self.folder, name, lambda folder: folder.write_group(attributes))
        self.commit(building=name, generations=number)
        return self.generation(name)

    def abandon(self) -> None:
        """Drop a half-made generation. No reader has seen it, so it holds no result."""
        self.check_lease()
        if name := self.state["building"]:
            segments = self.state["building_manifest"]
            self.commit(building=None, building_manifest=[])
            self.remove([name, *(f"manifest/{segment}" for segment in segments)])

    def publish(self) -> None:
        """Make the generation that was being built the current one, with all its records."""
        if name := self.state["building"]:
            self.manifest.extend(self.segments("building_manifest"))
            segments = self.state["manifest"] + self.state["building_manifest"]
            self.commit(current=name, building=None, manifest=segments, building_manifest=[])

    def compact(self, void: Iterable[Segment] = ()) -> None:
        """Join the segments, if there are many.

        The `void` ones are left out unread, so each of their rows must have a later one for the
        same input, and none may hold a result. That is so of a finished run's pending rows.
        """
        dropped = {segment.data for segment in void}
        kept = Manifest(one for one in self.manifest.segments if one.data not in dropped)
        if len(self.state["manifest"]) > _MOST_SEGMENTS + kept.rows // ROWS:
            self.rewrite(kept.compacted())

    def rewrite(self, segments: Iterable[Segment]) -> None:
        """Replace the whole manifest. Readers that are under way start again."""
        self.commit(manifest=[segment.write(self.folder) for segment in segments])
        del self.manifest
        used = {METADATA, *self.state["manifest"], *self.state["building_manifest"]}
        self.remove(
            [f"manifest/{n}" for n in (self.folder / "manifest").children() if n not in used]
        )

    def remove(self, paths: Sequence[str]) -> None:
        """Delete nodes with their second copies, once the root that gave them up is on the disk."""
        with self.folder.reporting("write"):
            fs.flush(self.folder.url)
        for path in paths:
            write_twice(self.folder, path, Folder.remove)

    def record_run(self, name: str, record: dict[str, Any]) -> None:
        """Store a run's record, or rewrite it."""
        is_new = name not in (names := self.run_names())
        if not names:
            (self.folder / "runs").write_group()
        (self.folder / "runs" / name).write_group(record)
        if is_new:
            self.commit(runs=[*names, name])


def _state(folder: Folder) -> dict[str, Any] | None:
    try:
        state = read_either(folder, "", _attributes).get("ebem")
    except Damaged:
        if folder.read(METADATA) is None:
            return None
        raise
    if not isinstance(state, dict) or "format" not in state:
        return None
    if state["format"] > FORMAT:
        raise UsageError(
            f"{folder} has format {state['format']}, and this version reads up to {FORMAT}. "
            "Upgrade ebem-dist."
        )
    return state
