"""A language model as the judge of a text, by a rubric."""

import re
from string import Formatter
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt

from rewards.checkpoint import Checkpoint
from rewards.endpoint import Endpoint, without_reasoning
from rewards.errors import RewardError, RowError, unknown
from rewards.metric import Aspect, Batch, Metric
from rewards.metrics.style import softmax

# The three aspects that the Doolittle paper has GPT-4 grade.
RUBRICS = {
    "formality": """Grade how closely the text below reads like published academic prose.
1: So many faults of grammar and wording that it is hard to follow.
2: Understandable, but with frequent faults or a conversational tone.
3: Mostly correct, with several awkward or informal phrases.
4: Academic in tone, with one or two slips that an editor would fix.
5: Precise, idiomatic and ready to print.

Text: {completion}""",
    "fluency": """Grade how well the text below flows and holds together.
1: Broken, or made of unrelated pieces.
2: The topic can be guessed, but the ideas do not connect.
3: Clear overall, with some jumps, repeats or contradictions.
4: Easy to follow, with one or two rough joins.
5: Every sentence is complete and follows from the last.

Text: {completion}""",
    "similarity": """Grade how well the rewrite below keeps the meaning of the original.
1: It is about something else.
2: It shares the topic but makes different claims.
3: The main claim is there, but important details are lost, added or changed.
4: Only a minor detail differs.
5: It says the same, no more and no less.

Original: {source}

Rewrite: {completion}""",
}

_ASPECTS: dict[str, Aspect] = {"formality": "style", "fluency": "fluency", "similarity": "meaning"}
_COLUMNS = {"completion": "completions", "source": "sources", "reference": "references", "prompt": "prompts"}
_NUMBER = r"(-?\d+(?:\.\d+)?)(?:\s*(?:/|out of)\s*(\d+))?"


def judge(
    model: str,
    rubric: str = "formality",
    scale: tuple[NonNegativeInt, Annotated[int, Field(gt=0, le=1000)]] = (1, 5),
    url: str | None = None,
    key_env: str | None = None,
    cache: str | None = None,
    concurrency: Annotated[int, Field(gt=0, le=1024)] = 8,
    **runtime: Any,
) -> Metric:
    """A language model's grade by a rubric: formality, fluency, similarity or your own."""
    low, high = scale
    if low >= high or (rubric in RUBRICS and scale != (1, 5)):
        raise RewardError("scale must be [low, high], and the built-in rubrics go from 1 to 5")
    template = RUBRICS.get(rubric, rubric)
    columns = _columns(template)
    template += f"\n\nAnswer with one whole number from {low} to {high}, and nothing else."
    # A reply that was cut off may be unfinished reasoning, with a grade that the model would have taken back.
    endpoint = (
        None if url is None else Endpoint(url, model, key_env, cache=cache, concurrency=concurrency, whole_only=True)
    )
    checkpoint = Checkpoint(model, **runtime)
    aspect = _ASPECTS.get(rubric, "")

    def measure(batch: Batch) -> list[float]:
        prompts = [_prompt(template, columns, batch, row) for row in range(len(batch["completions"]))]
        if endpoint:
            return _replied_grades(endpoint, prompts, low, high)
        from rewards.neural.choices import answer_logits

        grades = np.arange(low, high + 1)
        return (softmax(answer_logits(checkpoint, prompts, [str(g) for g in grades])) @ grades).tolist()

    if endpoint:  # Its model is the server's business, not a folder or hub name.
        return Metric(measure, set(columns.values()), bounds=scale, aspect=aspect)
    return Metric(
        measure, set(columns.values()), bounds=scale, aspect=aspect, model=model, verify=lambda: checkpoint.config
    )


def read_grade(reply: str, low: int, high: int) -> float | None:
    """The grade in a reply, or None unless the reply gives exactly one, and on the scale."""
    reply = re.sub(r"[*_`\"{}\[\]]", "", without_reasoning(reply)).strip()
    # "4", "4/5" or "4. It reads well", but not "4 or 5" or "3 errors were found". Nor "1: Broken",
    # which is how a weak model starts to copy the rubric.
    opening = re.findall(rf"\A{_NUMBER}(?:\.?\s*\Z|\.?\s*\n|(?:\.|\s[-–])\s+(?=[^\d\s]))", reply)
    labelled = re.findall(
        rf"\b(?:score|grade|rating|answer)(?:\s+is)?\s*[:=]?\s*{_NUMBER}(?=\.?\s*$|[.,;]\s+[^\d\s])",
        reply,
        flags=re.IGNORECASE | re.MULTILINE,
    )
    is_list = len(re.findall(r"^\s*\d+[.:)]", reply, flags=re.MULTILINE)) > 1
    found = labelled if is_list else labelled + opening
    grades = {float(grade) for grade, _ in found}
    if len(grades) != 1 or any(top and int(top) != high for _, top in found):
        return None
    return grade if low <= (grade := grades.pop()) <= high else None


def _replied_grades(endpoint: Endpoint, prompts: list[str], low: int, high: int) -> list[float]:
    def readable(reply: str) -> bool:
        return read_grade(reply, low, high) is not None

    replies = endpoint.complete(prompts, readable)
    # The same prompt would get the same reply at temperature 0, so the second try is firmer.
    rows = [row for row, reply in enumerate(replies) if not readable(reply)]
    firmer = [f"{prompts[row]} Do not explain. Your whole reply must be the number." for row in rows]
    for row, reply in zip(rows, endpoint.complete(firmer, readable), strict=True):
        replies[row] = reply
    grades = []
    for row, reply in enumerate(replies):
        if not reply and any(replies):  # Rejected, as by a content filter. The endpoint has said how many.
            grades.append(float(low))
        elif (grade := read_grade(reply, low, high)) is None:
            raise RowError(f"no grade from {low} to {high} in the judge's reply {reply[:100]!r}", row)
        else:
            grades.append(grade)
    return grades


def _columns(template: str) -> dict[str, str]:
    """The batch column behind each of the rubric's fields."""
    fields = {field for _, field, _, _ in Formatter().parse(template) if field is not None}
    if "completion" not in fields:
        if " " in template:
            raise RewardError("a rubric of your own must show the text with {completion}")
        raise RewardError(unknown("rubric", template, RUBRICS))
    for field in fields:
        if not field.isidentifier():
            raise RewardError(f"{{{field}}} in the rubric is not a column; write a literal brace twice")
    return {field: _COLUMNS.get(field, field) for field in fields}


def _prompt(template: str, columns: dict[str, str], batch: Batch, row: int) -> str:
    values = {field: batch[column][row] for field, column in columns.items()}
    if "reference" in values:
        values["reference"] = "\n".join(values["reference"])
    return template.format(**values)
