"""Which label stands for which true class, where training or a name says so."""

from collections import defaultdict
from dataclasses import dataclass

from ebem_dist.analysis.scores import Pairs, added
from ebem_dist.analysis.truth import class_text
from ebem_dist.result import Store

UNMATCHED = 0
"""In place of the label of a class that has none."""


@dataclass(frozen=True)
class KnownLabels:
    labels: dict[str, int]
    """By each text that a truth may have for the label's class."""
    trained: bool

    @classmethod
    def of(cls, store: Store, name: str) -> "KnownLabels":
        if store.record(name).components is not None:
            return cls({}, False)
        labels = {label.name: label.number for label in store.legend(name)}
        if (classes := store.fitted(name).classes) is None:
            return cls(labels, False)
        namings = store.settings_of(name).segmenting.class_names
        values = {own: value for own, _, value in (text.rpartition("=") for text in namings)}
        for own, number in zip(classes.names, classes.numbers, strict=True):
            for text in (own, values.get(own, own)):
                labels[class_text(text)] = store.joins.get(number, number)
        return cls(labels, True)

    def applied(
        self, counts: dict[str, Pairs], notes: list[str]
    ) -> tuple[dict[str, Pairs], dict[str, int]]:
        """The counts, with classes joined where their labels were; and the matches that are fixed."""
        classes = sorted({true for own in counts.values() for true, _ in own})
        unknown, sharing = [true for true in classes if true not in self.labels], defaultdict(list)
        for true in classes:
            if true in self.labels:
                sharing[self.labels[true]].append(true)
        fixed = {"+".join(own): label for label, own in sharing.items()}
        if self.trained and fixed:  # A class that the model was never taught is never found.
            fixed |= dict.fromkeys(unknown, UNMATCHED)
        elif unknown:
            if self.trained:
                notes.append("The truth has none of the trained classes' names or values.")
            notes.append("Labels were matched to classes one to one, so that most agree.")
        joined = {true: "+".join(own) for own in sharing.values() for true in own}
        return {
            name: added({(joined.get(true, true), label): n} for (true, label), n in own.items())
            for name, own in counts.items()
        }, fixed
