"""Draws the samples that `benchmarks.gateway --save` kept. Needs matplotlib."""

import argparse
import json
import statistics
from pathlib import Path

from matplotlib.figure import Figure

WORKS = ("Plain calls", "Streams of 50 events", "Agent-sized calls")
OURS, THEIRS = "#4f46e5", "#a1a1aa"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("image", type=Path)
    options = parser.parse_args()
    samples = json.loads(options.samples.read_text())
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    figure.suptitle("Calls a second. Tollbook commits each call twice; the others meter nothing.")
    for axes, work in zip(figure.subplots(1, len(WORKS)), WORKS, strict=True):
        runs = dict(sorted(samples[work].items(), key=lambda pair: statistics.median(pair[1])))
        medians = [statistics.median(each) for each in runs.values()]
        spread = [[abs(end(each) - statistics.median(each)) for each in runs.values()] for end in (min, max)]
        colours = [OURS if name == "Tollbook" else THEIRS for name in runs]
        axes.bar_label(axes.barh(list(runs), medians, xerr=spread, color=colours), fmt="{:,.0f}", padding=4)
        axes.set(title=work, xticks=[], xmargin=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(options.image, dpi=130, metadata={"Software": None})


if __name__ == "__main__":
    main()
