"""Writes the reference's table of metrics from the code. Run: python -m scripts.generate_docs"""

import re
from pathlib import Path

from harness.signals.measurements import METRICS

DOCS = Path(__file__).parent.parent / "docs"


def reference_page():
    rows = ["| Metric | Type | More labels | Meaning |", "|---|---|---|---|"]
    for name, metric in METRICS.items():
        kind = ("histogram" if metric.buckets else "counter") + (", exemplars" if metric.exemplars else "")
        labels = ", ".join(
            f"`{label}`" for label in metric.labels if label not in ("agent", "label", "mode", "model")
        )
        rows.append(
            f"| `{name if metric.buckets else name + '_total'}` | {kind} | {labels} | {metric.help} |"
        )
    text = (DOCS / "reference.md").read_text(encoding="utf-8")
    return re.sub(r"(?s)(?<=<!-- metrics -->\n).*(?=<!-- /metrics -->)", "\n".join(rows) + "\n", text)


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(reference_page(), encoding="utf-8")
