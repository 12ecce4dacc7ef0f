"""The benchmark's results as tables and as a chart."""

from __future__ import annotations

import importlib
import re
from pathlib import Path

from probe import Target

CHARTED = ("classifier_i8", "detector_i8", "detector_fp16")


def tables(results: dict) -> dict[str, str]:
    """Markdown by the name of its part, and one more, "targets", for them all."""
    parts = {name: importlib.import_module(f"parts.{name}") for name in results}
    found = {name: part.table(results[name]) for name, part in parts.items() if hasattr(part, "table")}
    targets = [target for name, part in parts.items() for target in part.targets(results[name])]
    return {**found, "targets": target_table(targets)}


def with_tables(page: str, tables: dict[str, str]) -> str:
    """Replaces what stands between `<!-- benchmark: NAME -->` and `<!-- end -->`."""

    def renewed(found: re.Match) -> str:
        return (
            f"<!-- benchmark: {found[1]} -->\n\n{tables[found[1]]}\n\n<!-- end -->" if found[1] in tables else found[0]
        )

    return re.sub(r"<!-- benchmark: (\w+) -->.*?<!-- end -->", renewed, page, flags=re.DOTALL)


def target_table(targets: list[Target]) -> str:
    lines = ["| Ratio | Measured | Target | |", "|---|--:|--:|---|"]
    for what, measured, comparison, target in targets:
        if measured is None:
            figure, verdict = "", "not measured"
        else:
            met = measured <= target if comparison == "<=" else measured >= target
            figure, verdict = f"{measured:.2f}", "met" if met else "MISSED"
        lines.append(f"| {what} | {figure} | {'≤' if comparison == '<=' else '≥'} {target} | {verdict} |")
    return "\n".join(lines)


def chart(results: dict, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 4.2), layout="constrained")
    for axes, model in zip(figure.subplots(1, len(CHARTED)), CHARTED):
        ranked = sorted(results["frames"]["models"][model].items(), key=lambda item: -item[1]["cpu_us"][1])
        low, median, high = zip(*(result["cpu_us"] for _, result in ranked))
        names = [name for name, _ in ranked]
        colours = ["#1f77b4" if name.startswith("rknnzero") else "#aaaaaa" for name in names]
        spread = [[m - a for m, a in zip(median, low)], [b - m for m, b in zip(median, high)]]
        axes.bar_label(axes.barh(names, median, xerr=spread, color=colours), [f"{m:,.0f}" for m in median], padding=4)
        axes.set(title=model, xlabel="CPU µs per frame", xlim=(0, max(high) * 1.25))
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle("Host overhead under emulation, not frame rates" if results["emulated"] else "CPU time on a board")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
