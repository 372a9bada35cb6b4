"""The log of the training that made a policy."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from morl.errors import MorlError
from morl.storage.formats import LOG
from rewards.errors import unknown


class TrainingLog(list[dict[str, Any]]):
    """A list with one dict of logged values for each step."""

    @classmethod
    def read(cls, folder: str | Path) -> Self:
        """The rows of a folder's `log.jsonl`. Empty if it has none."""
        rows, file = cls(), Path(folder, LOG)
        for line in file.read_bytes().splitlines() if file.is_file() else []:
            with suppress(ValueError):  # A run that was killed may have left half a line.
                rows.append(json.loads(line))
        return rows

    def to_pandas(self) -> Any:
        """A `DataFrame` with a row for each step."""
        import pandas

        return pandas.DataFrame(self)

    def plot(self, *keys: str) -> Any:
        """A matplotlib figure with a chart for each key: by default the loss, or after PPO the reward and KL.

        Values on dev rows are drawn as points, with the starting policy's at step 0.
        """
        from matplotlib import pyplot

        logged = {key: None for row in self for key, value in row.items() if isinstance(value, int | float)}
        if not logged:
            raise MorlError("this policy has no training log to plot")
        keys = keys or (("reward", "kl") if "reward" in logged else ("loss",))
        for key in keys:
            if not logged.keys() & {key, f"dev/{key}"}:
                raise MorlError(unknown("logged value", key, logged))
        figure, (charts,) = pyplot.subplots(
            1, len(keys), figsize=(4.5 * len(keys), 3), squeeze=False, layout="constrained"
        )
        for chart, key in zip(charts, keys, strict=True):
            dev = [(0, value) for _, value in self._points(f"start/{key}")] + self._points(f"dev/{key}")
            for label, points, style in (("train", self._points(key), "-"), ("dev", dev, "o")):
                if points:
                    chart.plot(*zip(*points, strict=True), style, label=label)
            chart.set(title=key, xlabel="step")
            chart.legend()
        if "inline" in pyplot.get_backend():
            # A notebook would show it twice: as the cell's value, and as a figure that is still open.
            pyplot.close(figure)
        return figure

    def _points(self, key: str) -> list[tuple[int, float]]:
        return [(row["step"], row[key]) for row in self if row.get(key) is not None]

    def __repr__(self) -> str:
        return f"<TrainingLog of {len(self)} steps>"
