"""The templates, and what they may call."""

import os
import re
import shlex
import time
from datetime import datetime
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from harness._settings import jaeger_link
from harness._text import printable
from harness.records import Turn
from harness.reports import ranking, sources
from harness.reports.figures import is_fine, tool_calls_of
from harness.reports.filters import Filters, default_start
from harness.reports.render import wording
from harness.reports.show import transcript
from harness.reports.show.steps import step_tree
from harness.reports.spend.totals import MODE_NAMES, period
from harness.web import charts, links, money
from harness.web.charts import percent_of
from harness.web.run_view import conversation_name, short_id

_TRACE_SETTINGS = ("HARNESS_JAEGER_URL", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def _printable(value: object) -> object:
    """Replaces what HTML escaping lets through: marks that reverse text, and what UTF-8 cannot encode."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value.replace("\r\n", "\n"))
    return value


def _first_words(turn: Turn) -> str:
    return next((passage.text[:200] for passage in transcript.exchange(turn) if passage.key == "input"), "")


def _note(text: str) -> Markup:
    """The page takes no options, so it names the setting that prices later turns. `Words` are code."""
    html = money.prose(re.sub(r"(HARNESS_PRICES or )?--prices( FILE)?", "HARNESS_PRICES for the agent", text))
    return Markup(re.sub("`([^`<]+)`", r"<code>\1</code>", str(html)))


def _trace_url(turn: Turn) -> str | None:
    """None where no setting says that traces are exported."""
    return jaeger_link(quote(turn.trace_id, safe="")) if any(map(os.environ.get, _TRACE_SETTINGS)) else None


def _clock(time_ns: int) -> str:
    return "{0:%b} {0.day}, {0:%H:%M:%S}".format(datetime.fromtimestamp(time_ns // 10**9))


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("harness.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_printable,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    clock=_clock,
    conversation_name=conversation_name,
    duration=wording.duration,
    exchange=transcript.exchange,
    first_words=_first_words,
    model_name=wording.model_name,
    moment=wording.moment,
    mean=money.mean,
    note=_note,
    number=wording.count,
    passages=transcript.passages,
    percent=wording.percent,
    plural=wording.plural,
    period=period,
    places=money.places,
    prose=money.prose,
    rounded=money.rounded,
    shell_word=shlex.quote,
    short_id=short_id,
    trace_url=_trace_url,
    usd=money.usd,
    source_name=sources.title,
)
_templates.tests["fine"] = is_fine
_templates.globals.update(
    ESTIMATE_NOTE=wording.ESTIMATE_NOTE,
    bridge=charts.bridge,
    MODE_NAMES=MODE_NAMES,
    conversation_url=links.conversation_url,
    everywhere=links.Links(Filters()),
    in_dollars=ranking.in_dollars,
    main_causes=charts.main_causes,
    month_start=lambda: links.time_text(default_start(time.time_ns())),
    percent_of=percent_of,
    run_url=links.run_url,
    tool_calls_of=tool_calls_of,
    turn_url=links.turn_url,
    step_tree=step_tree,
)


def render(template: str, **context: object) -> str:
    return _templates.get_template(template).render(context)
