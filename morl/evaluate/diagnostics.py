"""Tables about the metrics and the styles: agreement with people's ratings and rankings, and style against style."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import median

import numpy as np
from scipy.stats import rankdata

import rewards
from morl import data
from morl.data import Example
from morl.data.example import evenly, groups
from morl.data.ratings import number
from morl.errors import MorlError
from morl.evaluate.comparison import Cell, Exhibit, estimate
from morl.evaluate.given import has_columns
from morl.evaluate.metrics import MEANING, Metrics
from morl.evaluate.statistics import Measurement, Rows, Statistics, clusters_of
from morl.policy.codec import Codec
from morl.settings.evaluation import Evaluate
from morl.train import processes
from rewards.metrics.overlap import ngrams
from rewards.progress import progress

TEXTS_A_STYLE = 200
MOST_STYLES = 50
# Two texts are of like length if their word counts differ by at most this share of the larger.
ALIKE = 0.05


@dataclass
class Diagnostics:
    """Reads and checks the data of `ratings`, `rankings` and `styles`."""

    settings: Evaluate
    seed: int

    def __post_init__(self) -> None:
        ratings, rankings, styles = self.settings.ratings, self.settings.rankings, self.settings.styles
        self.by = [column for column in self.settings.by if ratings and has_columns(ratings, column)]
        self.rated = data.read(ratings, needs=["output", "rating", *self.by]) if ratings else []
        if self.rated and len({number(row, "rating") for row in self.rated}) < 2:
            raise MorlError(f"evaluate.ratings: {ratings} has only one rating, so nothing can correlate with it")
        self.ranked = data.read_ranked(rankings) if rankings else []
        texts = data.read(styles, needs=["label"], texts=True) if styles else []
        self.styles = {
            name: evenly([texts[row].source for row in rows], TEXTS_A_STYLE)
            for name, rows in groups(texts, "label").items()
        }
        if len(self.styles) > MOST_STYLES:
            raise MorlError(f"evaluate.styles: there are {len(self.styles):,} labels, and there may be {MOST_STYLES}")

    def measure(self, metrics: Metrics, codecs: Mapping[str, Codec | None], cache: Path | None) -> list[Exhibit]:
        """Every process must call this. What is left out is added to the metrics' `omissions`."""

        def values(what: str, rows: list[Example], texts: list[str], absent: set[str]) -> dict[str, np.ndarray]:
            given, found = {"completions", "prompts"} | set(data.as_batch(rows)) - absent, {}
            for name, term in list(metrics.terms.items()):
                if name == MEANING and name in metrics.defaults:  # It is there for the systems.
                    continue
                if lacking := ", ".join(sorted(term.metric.needs - given)):
                    metrics.omissions.append(f"The metric {name} is left out of {what}, which have no {lacking}.")
                elif statistics := metrics.measure(name, what, rows, texts, codecs.get(name), cache):
                    found[name] = term.metric.row_values(np.array(statistics))
            return found

        exhibits = []
        if self.rated:
            outputs = [str(row.columns["output"]) for row in self.rated]
            scores = values("the ratings", self.rated, outputs, set())
            parts = {"": np.arange(len(outputs))}
            parts |= {f"{by} = {value}: ": rows for by in self.by for value, rows in groups(self.rated, by).items()}
            exhibits += [self._correlations(scores, outputs, rows, title) for title, rows in parts.items()]
        if self.ranked:
            lists = [(row.source, *row.references) for row in self.ranked]
            rows = [replace(row, references=()) for row, texts in zip(self.ranked, lists, strict=True) for _ in texts]
            scores = values("the rankings", rows, [text for texts in lists for text in texts], {"sources"})
            exhibits.append(self._orderings(scores, lists))
        if self.styles:
            fluency = [term.metric for term in metrics.terms.values() if term.metric.aspect == "fluency"]
            models = {style: one for metric in fluency for style, one in (metric.options.get("models") or {}).items()}
            exhibits += [processes.on_main(partial(self._perplexities, models))] if models else []
            exhibits += [self._overlap(n) for n in (1, 2)]
        return exhibits

    def _correlations(self, values: Mapping[str, np.ndarray], outputs: list[str], rows: Rows, title: str) -> Exhibit:
        """An output's ratings are resampled together: more raters are not more outputs."""
        ratings = [number(row, "rating") for row in self.rated]
        clusters = clusters_of(zip((row.source for row in self.rated), outputs, strict=True))

        def cell(column: np.ndarray, ranks: bool) -> Cell:
            pairs = Measurement(
                [np.column_stack([column, ratings])], partial(_correlation, ranks=ranks), False, clusters
            )
            return estimate(pairs.select(rows), self.settings.resamples, self.seed)

        cells = {name: [cell(values[name], True), cell(values[name], False)] for name in progress("Resampling", values)}
        rated = len(set(clusters[rows]))
        title += f"Correlation with {len(rows):,} ratings" + f" of {rated:,} outputs" * (rated < len(rows))
        return Exhibit(title, ["Spearman", "Pearson"], cells)

    def _orderings(self, values: Mapping[str, np.ndarray], lists: Sequence[Sequence[str]]) -> Exhibit:
        """How often a metric is higher for a list's earlier text. `values` run through all the lists. A tie is half."""
        words = np.array([len(text.split()) for texts in lists for text in texts])
        ends = np.cumsum([len(texts) for texts in lists])
        pairs = [list(combinations(range(end - len(texts), end), 2)) for texts, end in zip(lists, ends, strict=True)]
        alike = [[(a, b) for a, b in some if abs(words[a] - words[b]) <= ALIKE * words[[a, b]].max()] for some in pairs]

        def share(column: np.ndarray, by_list: list[list[tuple[int, int]]]) -> Cell:
            counts = [(sum(np.sign(column[a] - column[b]) + 1 for a, b in one) / 2, len(one)) for one in by_list if one]
            measured = Measurement([np.array(counts)], lambda rows: rows[:, 0].sum() / rows[:, 1].sum())
            return estimate(measured if counts else None, self.settings.resamples, self.seed)

        columns = progress("Resampling", {**values, "word count": words}.items())
        cells = {name: [share(column, pairs), share(column, alike)] for name, column in columns}
        headings = [f"{sum(map(len, pairs)):,} pairs", f"{sum(map(len, alike)):,} of like length"]
        return Exhibit("Share of ranked pairs that a metric puts in order", headings, cells)

    def _perplexities(self, models: Mapping[str, str]) -> Exhibit:
        cells = {}
        for style, model in progress("Perplexity", models.items(), unit="model"):
            metric = rewards.load("perplexity", model=model)
            cells[f"model of {style}"] = [Cell(median(metric(completions=texts))) for texts in self.styles.values()]
        return Exhibit("Median perplexity of each style's texts", list(self.styles), cells)

    def _overlap(self, n: int) -> Exhibit:
        grams = [{gram for text in texts for gram in ngrams(text.lower().split(), n)} for texts in self.styles.values()]
        cells = [[Cell(len(mine & theirs) / max(len(mine | theirs), 1)) for theirs in grams] for mine in grams]
        title = f"Share of their {'words' if n == 1 else 'word pairs'} that two styles both use"
        return Exhibit(title, list(self.styles), dict(zip(self.styles, cells, strict=True)))


def _correlation(rows: Statistics, ranks: bool) -> float:
    """0 if either column is constant."""
    columns = rankdata(rows, axis=0) if ranks else rows
    return float(np.corrcoef(columns.T).flat[1]) if np.ptp(columns, axis=0).all() else 0.0
