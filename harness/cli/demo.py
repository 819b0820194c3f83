from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness.cli._driving import DEFAULT_AGENT
from harness.cli._output import console, json_option, print_json
from harness.reports.compare.comparison import compare
from harness.reports.compare.document import comparison_document
from harness.reports.compare.tables import (
    check_details,
    check_summary,
    comparison_details,
    comparison_heading,
)
from harness.reports.render.blocks import Lead, print_blocks
from harness.reports.render.table import text
from harness.scenarios.scenario import read_scenario

if TYPE_CHECKING:
    from strands.models import Model

_FOLDER = Path(__file__).parent.parent / "demo"
_PRICED_AS = "bedrock:global.anthropic.claude-sonnet-5"
_SPEED = 20
_VARIANTS = {
    "brief": "get_order_history returns a line for each order",
    "full": "it returns each order's whole record",
}


@click.command("demo")
@click.option(
    "--record",
    "record_anew",
    is_flag=True,
    help="Record the bundled conversation anew, with the local model.",
)
@json_option
def command(record_anew: bool, as_json: bool) -> None:
    """Replay two variants of the shop's conversation, check their answers and compare their cost."""
    from harness.scenarios.agents import AgentSource
    from harness.scenarios.runner import Plan, Runner

    out = console(stderr=as_json)
    (conversation,) = read_scenario(_FOLDER / "conversation.yaml")
    if not record_anew:
        out.print(text(f"The real local model, replayed {_SPEED} times as fast and priced as Claude Sonnet."))
    runners = []
    for variant, meaning in _VARIANTS.items():
        out.print()
        out.rule(text(f"{variant}: {meaning}", "bold"), align="left", style="dim")
        source = AgentSource(DEFAULT_AGENT, [f"orders={variant}"])
        make_agent = partial(source.make, _model(_FOLDER / f"{variant}.jsonl", record_anew))
        runners.append(
            runner := Runner(Plan(make_agent, harness_options={"price_as": _PRICED_AS}), variant, out)
        )
        with runner.running():
            runner.converse(conversation)
        runner.print_summary(with_notes=False)
        runner.print_pointers()
    comparison = compare([runner.selection for runner in runners])
    if as_json:
        print_json(comparison_document(comparison))
    else:
        out.print()
        out.rule(text("harness compare brief full", "bold"), align="left", style="dim")
        costs = [*comparison_heading(comparison), *comparison_details(comparison, limit=None)]
        print_blocks(out, costs)
    out.print()
    details = check_details(comparison, limit=None) if comparison.notable_checks else []
    print_blocks(out, [Lead("Is the cheaper one still right?"), *details, *check_summary(comparison)])
    if any(runner.failed for runner in runners):
        raise SystemExit(1)


def _model(recording: Path, record_anew: bool) -> Model:
    from harness.models import open_model, record, replay

    if not record_anew:
        return replay(recording, speed=_SPEED)
    model = open_model("local")
    # Bedrock caches nothing unless it is asked to, so the local server's own cache would flatter the price.
    model.update_config(params={"cache_prompt": False})
    return record(model, recording)
