"""The manifest: appended segments in which the latest record of each input counts."""

from collections.abc import Callable, Sequence

from ebem_dist.store.folder import Folder
from ebem_dist.store.records import Record

_MOST_SEGMENTS = 256


class Manifest:
    """Only the driver that holds the store's lease may change it."""

    def __init__(self, folder: Folder, check_lease: Callable[[], None]) -> None:
        self._folder, self._check_lease = folder, check_lease
        self.records: dict[str, Record] = {}
        self._segments: list[str] = []
        while not self._load():
            continue

    def append(self, records: Sequence[Record], forget: Sequence[str] = ()) -> None:
        if records or forget:
            self._write({"records": [r.to_json() for r in records], "forget": list(forget)})
            self._apply(records, forget)

    def compact(self) -> None:
        """Replace many segments by one. Readers that are under way start again."""
        if len(self._segments) > _MOST_SEGMENTS:
            self._write({"records": [record.to_json() for record in self.records.values()]})
            while len(self._segments) > 1:
                (self._folder / self._segments.pop(0)).remove()

    def _load(self) -> bool:
        self.records, self._segments = {}, self._list()
        for name in self._segments:
            segment = (self._folder / name).attributes()
            if segment is None and name not in self._list():
                return False
            segment = segment or {}  # A run that was killed can leave a bare folder.
            records = [Record.from_json(data) for data in segment.get("records", ())]
            self._apply(records, segment.get("forget", ()))
        return True

    def _list(self) -> list[str]:
        return [name for name in self._folder.children() if name.isdigit()]

    def _apply(self, records: Sequence[Record], forget: Sequence[str]) -> None:
        self.records.update((record.name, record) for record in records)
        for name in forget:
            self.records.pop(name, None)

    def _write(self, segment: dict[str, object]) -> None:
        self._check_lease()
        name = f"{int(self._segments[-1]) + 1 if self._segments else 1:09d}"
        (self._folder / name).write_group(segment)
        self._segments.append(name)
