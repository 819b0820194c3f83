"""The YAML in docs/stack.md."""

import re

import yaml

from tests.stack.servers import ROOT

_BLOCKS = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/stack.md").read_text(), re.DOTALL)


def _component(block):
    content = yaml.safe_load(block)
    return next((name for kind in ("processors", "exporters") for name in content.get(kind, ())), None)


# By the first processor or exporter that each defines.
COLLECTOR_ADDITIONS = {name: block for block in _BLOCKS if (name := _component(block))}


def addition(name):
    return yaml.safe_load(COLLECTOR_ADDITIONS[name])
