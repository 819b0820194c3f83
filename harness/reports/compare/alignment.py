"""Lines up the turns of several runs: by conversation, then by position in it."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from harness.records import Turn
from harness.reports.compare.rows import Row
from harness.reports.figures import OPENING, REPEAT, SCENARIO
from harness.reports.selection import Selection


def repeat_of(turn: Turn) -> str:
    return str(turn.attributes.get(REPEAT, 1))


def is_scripted(baseline: Selection, run: Selection) -> bool:
    """Whether a scenario or a baseline file says which turns `run` should have."""
    repeated = _has_tag(baseline, REPEAT) or _has_tag(run, REPEAT)
    return baseline.from_file or _has_tag(baseline, SCENARIO) or repeated


def follows_script(baseline: Selection, run: Selection) -> bool:
    """Whether the runs' turns are partners. Those of two stretches of a service's traffic are not.

    Unless they are scripted, the runs must have as many conversations, each as long as its partner.
    """
    ours, theirs = _conversations(baseline), _conversations(run)
    if is_scripted(baseline, run) or not (ours and theirs):
        return True
    partners = [theirs[name] for name in ours] if ours.keys() == theirs.keys() else theirs.values()
    return [*map(len, ours.values())] == [*map(len, partners)]


def _has_tag(run: Selection, tag: str) -> bool:
    return any(tag in turn.attributes for turn in run.turns)


def _is_extra(turn: Turn) -> bool:
    return turn.kind == "aside" or turn.resumes is not None


def _conversations(run: Selection) -> dict[str, list[Turn]]:
    found: dict[str, list[Turn]] = {}
    for turn in run.turns:
        if not _is_extra(turn):
            found.setdefault(turn.conversation, []).append(turn)
    return found


def _openings(run: Selection) -> dict[str, object]:
    """By the names of the conversations that the scenario only numbers."""
    tags = (turn.attributes for turn in run.turns)
    return {str(one.get(SCENARIO)): one[OPENING] for one in tags if OPENING in one}


def _renumbered(baseline: Selection, run: Selection) -> dict[str, str]:
    """A numbered conversation takes the number of the baseline's one with the same first prompt."""
    waiting: defaultdict[object, list[str]] = defaultdict(list)
    for name, opening in _openings(baseline).items():
        waiting[opening].append(name)
    own = _openings(run)
    moved = {name: waiting[opening].pop(0) for name, opening in own.items() if waiting[opening]}
    taken = set(moved.values())
    return {name: f"{name} (new)" for name in own if name in taken} | moved


def align(runs: Sequence[Selection]) -> list[Row]:
    """Conversations pair up by their scenario's name, else by an id that the runs share, else in order."""
    in_runs = Counter(name for run in runs for name in {turn.conversation for turn in run.turns})
    by_scenario = all(any(SCENARIO in turn.attributes for turn in run.turns) for run in runs)
    places: dict[str, dict[str, list[list[Turn]]]] = {}
    for side, run in enumerate(runs):
        unnamed: dict[str, str] = {}
        renumbered = _renumbered(runs[0], run)
        positions: Counter[tuple[str, str, str]] = Counter()
        for turn in run.turns:
            scenario = turn.attributes.get(SCENARIO)
            if by_scenario and scenario is not None:
                name = renumbered.get(str(scenario), str(scenario))
            elif turn.session and in_runs[turn.conversation] == len(runs):
                name = turn.session
            else:
                name = unnamed.setdefault(str(scenario or turn.conversation), f"#{len(unnamed) + 1}")
            # A resumed turn and an aside are extras: they must not shift the questions after them.
            extra = _is_extra(turn)
            # An agent with a fixed session id gives every conversation and repeat the same id.
            held = turn.conversation, name, repeat_of(turn)
            positions[held] += not extra
            position = f"{positions[held]}{'+' if extra else ''}"
            places.setdefault(name, {}).setdefault(position, [[] for _ in runs])[side].append(turn)
    return [
        Row(name, position, turns)
        for name, rows in places.items()
        for position, turns in sorted(rows.items(), key=lambda row: (int(row[0].rstrip("+")), row[0]))
    ]
