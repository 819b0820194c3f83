"""Judges tool descriptions by their words alone. A model also reads names, parameters and meaning."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from harness.reports.tools.keywords import description_keywords, keywords, name_keywords

_NEAR_DUPLICATE = 0.7  # shared keywords, as a share of all that the two descriptions have


@dataclass(frozen=True)
class Flag:
    kind: Literal["vague", "near_duplicate"]
    message: str


@dataclass(frozen=True)
class Choice:
    """The tools that a question could mean, each with the words that it shares with the question."""

    question: str
    candidates: Mapping[str, Sequence[str]]

    @property
    def settled(self) -> bool:
        return len(self.candidates) == 1

    @property
    def matched(self) -> bool:
        return any(self.candidates.values())


class Descriptions:
    """Those of the tools that one agent chooses among, by name."""

    def __init__(self, descriptions: Mapping[str, str]) -> None:
        self._keywords = {name: description_keywords(text) for name, text in descriptions.items()}
        # Descriptions with no keyword at all are alike only if they are the same.
        self._outlines = {
            name: frozenset(self._keywords[name] or [text.casefold().strip(" .。")])
            for name, text in descriptions.items()
        }

    def flags(self, name: str) -> list[Flag]:
        return [*self._vagueness(name), *self._closest_twin(name)]

    def choose(self, question: str) -> Choice:
        """A tool drops out when another has all its matching words and more. With no match, none does."""
        asked = keywords(question)
        shared = {
            name: frozenset(asked[term] for term in asked.keys() & terms.keys())
            for name, terms in self._keywords.items()
        }
        distinct = set(shared.values())
        best = {words for words in distinct if not any(words < other for other in distinct)}
        return Choice(question, {name: sorted(words) for name, words in shared.items() if words in best})

    def _vagueness(self, name: str) -> Iterator[Flag]:
        found = self._keywords[name]
        words = set(found.values())
        if not words:
            fault = "names no subject"
        elif found.keys() <= name_keywords(name).keys():
            fault = "only repeats the tool's name"
        elif len(words) == 1:
            fault = f"has one specific word, {words.pop()!r}"
        else:
            return
        yield Flag("vague", f"Vague: the description {fault}. Say what it covers, takes and returns.")

    def _closest_twin(self, name: str) -> Iterator[Flag]:
        own = self._outlines[name]
        likeness = {
            other: len(own & outline) / len(own | outline)
            for other, outline in self._outlines.items()
            if other != name
        }
        twin = max(likeness, key=likeness.__getitem__, default=None)
        if twin is not None and likeness[twin] >= _NEAR_DUPLICATE:
            yield Flag("near_duplicate", f"A near-duplicate of {twin}. Say when to use which.")
