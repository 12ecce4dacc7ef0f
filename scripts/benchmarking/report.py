"""The benchmark's results against their targets, and as a chart."""

from __future__ import annotations

from pathlib import Path

from probe import Target

CHARTED = ("classifier_i8", "detector_i8", "detector_fp16")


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
