"""Keeps the results of a run's checks, and shows each failure with its answer."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from harness.reports.render.table import text
from harness.reports.render.wording import plural
from harness.scenarios.checks import Answer, Result, misspelt_tools
from harness.scenarios.scenario import Conversation

_CHARACTERS_SHOWN = 2000


class CheckReport:
    def __init__(self) -> None:
        self._expected = self._passed = self._failed = 0
        self._failures: list[Text] = []
        self._warnings: set[str] = set()

    @property
    def all_passed(self) -> bool:
        return self._passed == self._expected

    def expect(self, conversation: Conversation) -> None:
        """Counts its checks now, so that those of a question that is never reached are missed."""
        self._expected += sum(map(len, conversation.checks.values()))

    def add(
        self,
        conversation: Conversation,
        index: int,
        repeat: int | None,
        answer: Answer,
        results: Sequence[Result],
    ) -> Text:
        """Adds the results of one question, and returns a line that lists them."""
        failed = [result for result in results if not result.passed]
        self._warnings.update(misspelt_tools(conversation.checks[index], answer))
        self._failed += len(failed)
        self._passed += len(results) - len(failed)
        if failed:
            place = f"{conversation.name}, turn {index + 1}" + (f", repeat {repeat}" if repeat else "")
            self._failures += [
                text(f"\nFailed: {place}", "bold red"),
                _labelled("question", conversation.turns[index]),
                _labelled("answer", answer.text or "(none)"),
                *(_labelled(result.name, result.problem or "", "red") for result in failed),
            ]
        return Text("  ").join(
            text(f"✓ {result.name}", "green") if result.passed else text(f"✗ {result.name}", "red")
            for result in results
        )

    def lines(self) -> Iterator[Text]:
        """Each failure, and then the count. Nothing for a run without checks."""
        if not self._expected:
            return
        yield from (text(warning, "yellow") for warning in sorted(self._warnings))
        if self.all_passed:
            yield text(f"{plural(self._expected, 'check')} passed, and none failed.", "green")
            return
        yield from self._failures
        count = f"\n{self._passed:,} of {plural(self._expected, 'check')} passed."
        if unreached := self._expected - self._passed - self._failed:
            count += f" {unreached:,} did not run, because a conversation ended early."
        yield text(count, "red")


def _labelled(label: str, words: str, style: str = "") -> Text:
    if len(words) > _CHARACTERS_SHOWN:
        words = f"{words[:_CHARACTERS_SHOWN]}… ({len(words):,} characters)"
    return text(f"  {label:<14}", "dim") + text(words.replace("\n", "\n" + " " * 16), style)
