"""Write the reference half of docs/recipe.md from the schema. A test checks that the page is current."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from morl.recipe import schema
from morl.settings import evaluation, methods, sections, styles, terms, training

SECTIONS = {
    "Top level": schema.Recipe,
    "`data`": schema.Data,
    "`policy`": schema.PolicySpec,
    "`styles`": styles.Styles,
    "`styles.neutralise`": styles.Writer,
    "`scorers.NAME`": training.Scorer,
    "`scorers.NAME.lists`": styles.Lists,
    "`prompt`": methods.Prompting,
    "`rerank`": methods.Rerank,
    "`sft`": training.SFT,
    "`sft.augment`": methods.Augment,
    "`sft.reward_loss`": methods.RewardLoss,
    "`self_training`": methods.SelfTraining,
    "`reward.NAME`": terms.TermSpec,
    "`ppo`": training.PPO,
    "`lora`": sections.Lora,
    "`evaluate`": evaluation.Evaluate,
    "`evaluate.decoding`": sections.Decoding,
    "`sweep`": methods.Sweep,
    "`hardware`": training.Hardware,
    "`deepspeed`": training.DeepSpeed,
}


def lines() -> Iterator[str]:
    for title, section in SECTIONS.items():
        yield from (f"### {title}", "", "| key | default | meaning |", "|---|---|---|")
        for name, field in section.model_fields.items():
            if not field.description:
                continue
            unset = (
                field.default_factory or field.default in (None, {}, []) or isinstance(field.default, sections.Section)
            )
            default = "required" if field.is_required() else "" if unset else f"`{field.default}`"
            default = default.lower() if isinstance(field.default, bool) else default
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            listed = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if len(choices) > 1 else ""
            yield f"| `{name}` | {default} | {' '.join(field.description.split())}{listed} |"
        yield ""


if __name__ == "__main__":
    page = Path(__file__).parents[1] / "docs/recipe.md"
    opening = page.read_text(encoding="utf-8").partition("### Top level")[0]
    page.write_text(opening + "\n".join(lines()), encoding="utf-8")
