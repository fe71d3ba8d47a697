"""The constellation and the decision regions, before and after adaptation."""

import io

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from reference.models.autoencoder.adapting import Adapted, Adapter
from runtime.models.autoencoder.adaptation import Adaptation
from runtime.models.autoencoder.samples import Samples

_PIXELS = 400
_MOST_SAMPLES = 1000
_MOST_NUMBERED = 64


def plot_regions(adapter: Adapter, adapted: Adapted, samples: Samples, file_format: str = "png") -> bytes:
    """Where a message is several symbols, it shows the first, and rings the samples that are decided wrongly."""
    points = adapter.trained.points
    shown = samples.first(max(1, _MOST_SAMPLES // len(points)))
    colours = colormaps["tab20"](np.r_[0:20:2, 1:20:2])[np.arange(len(points)) % 20]
    figure = Figure((11, 4), layout="constrained")
    sent, *panels = figure.subplots(1, 3, subplot_kw={"xlabel": "I", "ylabel": "Q", "aspect": "equal"})
    sent.scatter(*points[:, :2].T, c=colours, edgecolors="black", linewidths=0.5)
    for message, point in enumerate(points[:, :2] if len(points) <= _MOST_NUMBERED else []):
        sent.annotate(str(message), point, (4, 4), textcoords="offset points", fontsize=8)
    reach = 1.25 * np.abs(points[:, :2]).max()
    sent.set(
        title="Constellation" + ", first symbol" * (points.shape[1] > 2), xlim=(-reach, reach), ylim=(-reach, reach)
    )
    reach = 1.05 * float(np.abs(shown.values[:, :2]).max()) + 1e-9
    ticks = np.linspace(-reach, reach, _PIXELS if len(points) <= 256 else _PIXELS // 4, dtype=np.float32)
    receivers = {"As trained": Adaptation(), f"Adapted ({adapted.choice})": adapted.adaptation}
    for axes, (title, adaptation) in zip(panels, receivers.items(), strict=True):
        wrong = adapter.wrong(adaptation, shown)
        if points.shape[1] == 2:
            grid = np.stack(np.meshgrid(ticks, ticks), -1)
            decided = adapter.decide(adaptation, grid.reshape(-1, 2)).reshape(grid.shape[:2])
            image = 0.65 + 0.35 * colours[decided]
            image[:-1, :-1][(np.diff(decided, axis=0)[:, :-1] != 0) | (np.diff(decided, axis=1)[:-1] != 0), :3] = 0.55
            axes.imshow(image, extent=(-reach, reach, -reach, reach), origin="lower")
        rings = np.where(wrong, "black", "none")
        axes.scatter(*shown.values[:, :2].T, s=14, c=colours[shown.messages], edgecolors=rings, linewidths=0.7)
        axes.set(title=f"{title}: {wrong.sum()} of {len(shown)} wrong", xlim=(-reach, reach), ylim=(-reach, reach))
    figure.savefig(file := io.BytesIO(), format=file_format, dpi=90)
    return file.getvalue()
