"""Everything that a user's program can depend on, as lines of text.

At a release: python -m tests.release.surface > tests/release/data/surface.txt
"""

import csv
import inspect
import io
import os
import shutil
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

import click

from harness._settings import default_ledger
from harness.cli import main
from tests.command_line import harness, harness_json
from tests.observed import Observed, agent_with, echo, fail, use

DATA = Path(__file__).parent / "data"
MODULES = ("harness", "harness.records", "harness.testing", "harness.models", "shop_tools")
# The keys inside these are the user's data.
OPEN_MAPS = (
    "attributes",
    "content",
    "input_sources",
    "resent_sources",
    "stop_reasons",
    "matched_words",
    "scores",
    "versions",
    "tool_specs",
)
REPORTS = (
    "runs",
    "show service",
    "show trial",
    "show service --by agent",
    "compare service",
    "compare trial trial --fail-above 10%",
    "compare service trial --by model",
)
OTHER_JSON = (
    "tools --ask order",
    "run --agent tests.agents:parallel Hello",
    "import spans.json",
    "prune --max-size 1GB",
)
# These read the ledger of format 2, which has shapes, scores and several runs of one label.
SERVICE_REPORTS = (
    "spend --since all --by agent,model",
    "spend --since all --by user",
    "spend --since all --by source",
    "spend --since all --label prod --against canary --by agent",
    "turns",
    "whatif --since all --label prod",
    "whatif full --cache 5m",
    "show prod",
    "compare full brief --fail-above 10%",
)


def python_names():
    for module in map(import_module, MODULES):
        own = [name for name, value in vars(module).items() if _is_defined_in(module, name, value)]
        for name in getattr(module, "__all__", own):
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))


def _is_defined_in(module, name, value):
    defined_here = getattr(value, "__module__", None) == module.__name__ or get_origin(value) is Literal
    return defined_here and not name.startswith("_")


def _described(name, value):
    yield f"name {name}"
    if get_origin(value) is Literal:
        yield from (f"value {name} {choice}" for choice in get_args(value))
    elif inspect.isclass(value):
        if inspect.isfunction(value.__init__):
            yield from _parameters(name, value)
        ours = [base for base in value.__mro__ if base.__module__.startswith(("harness", "shop_tools"))]
        for member in {member for base in ours for member in vars(base)}:
            if not member.startswith("_") or member in ("__enter__", "__add__", "__mul__"):
                yield from _described(f"{name}.{member}", getattr(value, member))
    elif inspect.isfunction(value):
        yield from _parameters(name, value)
    elif spec := getattr(value, "tool_spec", None):
        yield from (f"argument {name} {key}" for key in spec["inputSchema"]["json"]["properties"])


def _parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        yield f"argument {name} {parameter.name}"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"position {name} {parameter.name} {place}"
        if parameter.default is parameter.empty and not str(parameter).startswith("*"):
            yield f"required {name} {parameter.name}"


def flags():
    context = click.Context(main)
    for name in main.list_commands(context):
        yield f"name harness {name}"
        for parameter in main.get_command(context, name).params:
            if isinstance(parameter, click.Option):
                kind = "switch" if parameter.is_flag else "repeatable" if parameter.multiple else "value"
                yield from (f"flag harness {name} {flag} {kind}" for flag in parameter.opts)
            if parameter.required:
                yield f"required harness {name} {parameter.name}"


def documents():
    """Needs a working folder that it can write to."""
    use_released_ledger("service-1.db")
    harness("export", "service", "-o", "spans.json")
    yield from _outputs((*REPORTS, *OTHER_JSON), REPORTS[1:])
    use_released_ledger("service-2.db")
    yield from _outputs(SERVICE_REPORTS, SERVICE_REPORTS)


def use_released_ledger(name):
    shutil.rmtree(default_ledger().parent, ignore_errors=True)
    default_ledger().parent.mkdir()
    shutil.copy(DATA / name, default_ledger())


def _outputs(as_json, as_csv):
    for line in as_json:
        yield from _keys(f"json {line}: ", harness_json(*line.split()))
    for line in as_csv:
        columns = next(csv.reader(io.StringIO(harness(*line.split(), "--csv").stdout)))
        yield from (f"csv {line}: {place} {column}" for place, column in enumerate(columns))


def _keys(path, value):
    if isinstance(value, list):
        for item in value:
            yield from _keys(f"{path}[]", item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in OPEN_MAPS:
                yield from _keys(f"{path}.{key}", item)


def telemetry(folder):
    from harness.signals import attributes
    from harness.signals.measurements import METRICS

    for name, metric in METRICS.items():
        yield f"metric {name} labels={','.join(metric.labels)} buckets={len(metric.buckets)}"
    names = [value for name, value in vars(attributes).items() if name.isupper() and isinstance(value, str)]
    yield from (f"attribute {name}" for name in (*names, *attributes.CONTENT.values()))
    seen = Observed(folder, label="surface", capture_content=True)
    with seen.harness, seen.harness.tag(user="u-1", conversation="c-1", plan="pro"):
        helper = agent_with("Found", name="helper").as_tool()
        seen.agent(use("echo", "fail", "helper", input="Go"), "Done", tools=[echo, fail, helper])("Hello")
    yield from (f"log {line['event']} {key}" for line in seen.log for key in line)
    yield from (f"span {span.name.split()[0]} {key}" for span in seen.spans() for key in span.attributes)
    yield from (f"sample {sample.name}" for sample in seen.samples())


def surface(folder):
    return {*python_names(), *flags(), *documents(), *telemetry(folder)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["HARNESS_HOME"] = str(Path(scratch, "home"))
        print("\n".join(sorted(surface(Path(scratch, "observed")))))
