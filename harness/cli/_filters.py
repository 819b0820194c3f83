"""The options that choose turns across runs. `reports.filters` reads their values."""

from pathlib import Path

import click

from harness.cli._output import options
from harness.reports.filters import MODES

since_option = click.option(
    "--since", metavar="WHEN", help="Only turns since an age (12h, 7d), a date, `yesterday` or `all`."
)
until_option = click.option("--until", metavar="WHEN", help="Only turns that started before this.")
where_option = click.option(
    "--where",
    metavar="KEY=VALUE",
    multiple=True,
    help="Only turns with this tag, user, conversation, agent, model, version or stop_reason. "
    "KEY!=VALUE leaves them out.",
)
conversation_option = click.option("--conversation", metavar="ID", help="Only this conversation.")
turn_options = options(
    since_option,
    until_option,
    conversation_option,
    click.option("--label", multiple=True, help="Only the runs with this label."),
    click.option("--run", metavar="RUN", help="Only this run."),
    where_option,
    click.option(
        "--mode", type=click.Choice(list(MODES), case_sensitive=False), help="Only turns of this mode."
    ),
    click.option("--failed", is_flag=True, help="Only turns that ended without their answer."),
    click.option(
        "--failed-tool",
        metavar="[NAME]",
        is_flag=False,
        flag_value="",
        help="Only turns in which this tool, or any tool, failed.",
    ),
    click.option(
        "--repeated", is_flag=True, help="Only turns that called a tool twice with the same arguments."
    ),
    click.option("--trace", metavar="ID", help="Only turns with this trace or span id, or its start."),
    click.option(
        "--score",
        metavar="TEST",
        multiple=True,
        help="Only turns with a score such as helpful=false or 'rating<3'.",
    ),
    click.option(
        "--cost",
        type=click.Choice(["known", "unknown"]),
        help="Only turns whose cost is all known, or is not.",
    ),
)
# `show --text` prints text, so `show` alone cannot search it.
filter_options = options(
    turn_options,
    click.option("--text", metavar="WORDS", help="Only turns whose captured text has all these words."),
)


def is_baseline(name: str) -> bool:
    """Whether a name that could be a run's stands for a file."""
    return name.lower().endswith(".json") or (Path(name).name != name and Path(name).is_file())
