"""Draw docs/delays.png."""

from pathlib import Path

from matplotlib.figure import Figure

import superstat as ss

fit = ss.fit(ss.example_delays(), local="exponential", xmin=1)
figure = Figure(figsize=(9, 2.9), layout="constrained")
left, right = figure.subplots(1, 2)
fit.plot(kind="survival", ax=left)
fit.plot(kind="ratios", key=False, ax=right)
figure.savefig(Path(__file__).parents[1] / "docs/delays.png", dpi=110)
