"""The store's root, its generations and its run records."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from typing import Any

from ebem_dist.errors import UsageError
from ebem_dist.model.label import Label
from ebem_dist.store.folder import METADATA, Folder, StoreError, escape
from ebem_dist.store.lease import Lease
from ebem_dist.store.manifest import Manifest
from ebem_dist.store.records import Bundle

FORMAT = 1


def write_bundle(folder: Folder, bundle: Bundle) -> None:
    """The group's own metadata come last, so a bundle that exists is whole."""
    for name, values in bundle.arrays.items():
        (folder / name).write_array(values)
    folder.write_group(bundle.attributes | {"arrays": list(bundle.arrays)})


def read_bundle(folder: Folder) -> Bundle | None:
    attributes = folder.attributes()
    if attributes is None:
        return None
    names = attributes.pop("arrays")
    return Bundle(attributes, {name: (folder / name).read_array() for name in names})


class Generation:
    """One model, one set of labelling settings, and their labels."""

    def __init__(self, root: "Root", name: str) -> None:
        self.name, self.folder, self._root = name, root.folder / name, root
        self.attributes = self.folder.attributes() or {}

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest(self.folder / "manifest", self._root.check_lease)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.attributes["settings"])

    @property
    def labels(self) -> list[Label]:
        return [Label(**label) for label in self.attributes.get("labels", ())]

    @property
    def is_ready(self) -> bool:
        """Whether its model, if it has one, and its labels are settled."""
        return "labels" in self.attributes

    def model(self) -> Bundle | None:
        return read_bundle(self.folder / "model")

    def settle(self, model: Bundle | None, labels: list[Label], branches: list[str]) -> None:
        """`branches` are the groups below which workers will write."""
        self._root.check_lease()
        if model is not None:
            write_bundle(self.folder / "model", model)
        for branch in ("manifest", *branches):
            (self.folder / branch).write_group()
        self.attributes |= {"labels": [asdict(label) for label in labels], "branches": branches}
        self.folder.write_group(self.attributes)
        (self.folder / "checkpoint").remove()

    def discard(self, name: str) -> None:
        """Delete whatever was written for an input that the manifest does not count as done."""
        for branch in self.attributes["branches"]:
            (self.folder / branch / escape(name)).remove()

    def sweep_packs(self) -> None:
        """Delete the packs to which no record points."""
        used = {record.location for record in self.manifest.records.values()}
        for name in (self.folder / "packs").children():
            if name != METADATA and f"packs/{name}" not in used:
                (self.folder / "packs" / name).remove()


class Root:
    def __init__(self, folder: Folder, state: dict[str, Any], lease: Lease | None = None) -> None:
        self.folder, self.lease, self._state = folder, lease, state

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
                taken = [name for name in folder.children() if not name.endswith(".partial")]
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
        return cls(folder, state)

    @classmethod
    @contextmanager
    def writing(cls, folder: Folder, kind: str) -> Iterator["Root"]:
        if cls.peek(folder, kind) is None:
            blank = {"format": FORMAT, "kind": kind, "current": None, "building": None}
            with suppress(FileExistsError):  # Another run was first, and the lease decides.
                folder.write_group({"ebem": blank}, exclusive=True)
        lease = Lease(folder)
        try:
            yield cls(folder, (_state(folder) or {}) | {"kind": kind}, lease)
        finally:
            lease.release()

    @property
    def kind(self) -> str:
        """Either "images" or "points"."""
        return str(self._state["kind"])

    @property
    def current(self) -> Generation | None:
        return Generation(self, name) if (name := self._state["current"]) else None

    @property
    def building(self) -> Generation | None:
        return Generation(self, name) if (name := self._state["building"]) else None

    def require_current(self) -> Generation:
        if (generation := self.current) is None:
            raise UsageError(
                f"{self.folder} holds no result yet. Let its first run finish, or run it again."
            )
        return generation

    def check_lease(self) -> None:
        if self.lease is None:
            raise StoreError(f"{self.folder} is open for reading only.")
        self.lease.check()

    def begin(self, attributes: dict[str, Any]) -> Generation:
        """A new generation beside the current one, in place of any that was being built."""
        self.check_lease()
        number = self._state.get("generations", 0) + 1
        (self.folder / f"g{number}").write_group(attributes)
        self._point(building=f"g{number}", generations=number)
        return Generation(self, f"g{number}")

    def publish(self, generation: Generation) -> None:
        """Make it the current one, and only then delete the others."""
        self._point(current=generation.name, building=None)

    def record_run(self, name: str, record: dict[str, Any]) -> None:
        (self.folder / "runs").write_group()
        (self.folder / "runs" / name).write_group(record)

    def runs(self, last: int | None = None) -> list[dict[str, Any]]:
        """Oldest first."""
        folder = self.folder / "runs"
        names = [name for name in folder.children() if name[0].isdigit()]
        return [run for name in names[-(last or 0) :] if (run := (folder / name).attributes())]

    def _point(self, **changes: Any) -> None:
        self.check_lease()
        if self._state | changes != self._state:
            self._state |= changes
            self.folder.write_group({"ebem": self._state})
        wanted = (self._state["current"], self._state["building"])
        for name in self.folder.children():
            if name[0] == "g" and name[1:].isdigit() and name not in wanted:
                (self.folder / name).remove()


def _state(folder: Folder) -> dict[str, Any] | None:
    state = (folder.attributes() or {}).get("ebem")
    if not isinstance(state, dict) or "format" not in state:
        return None
    if state["format"] > FORMAT:
        raise UsageError(
            f"{folder} has format {state['format']}, and this version reads up to {FORMAT}. "
            "Upgrade ebem-dist."
        )
    return state
