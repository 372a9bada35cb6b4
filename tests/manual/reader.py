"""The manual's examples, and a folder that has all that they name, with tiny models."""

import json
import re
import shutil
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from morl.policy import Policy
from tests import jobs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STAND_INS = {
    "facebook/bart-base": "bart",
    "google/flan-t5-base": "t5",
    "google-t5/t5-small": "t5",
    "distilbert/distilbert-base-uncased": "encoder",
    "sentence-transformers/all-MiniLM-L6-v2": "encoder",
    "FacebookAI/roberta-base": "masked",
    "google-bert/bert-base-uncased": "masked",
    "distilbert/distilgpt2": "gpt2",
    "openai-community/gpt2": "gpt2",
    "cross-encoder/nli-deberta-v3-xsmall": "entailment",
    "cross-encoder/nli-deberta-v3-small": "entailment",
    "MODEL": "t5",
}
PAIRS = [
    {"source": text, "target": f"very {text}", "source_style": one, "target_style": other}
    for text in jobs.sentences(4)
    for one, other in [("bad", "good"), ("good", "bad")]
]
SHORT = ["ppo.steps=1", "ppo.batch_size=4", "ppo.max_new_tokens=4", "evaluate.decoding.max_new_tokens=4"]
SHORT += [f"data.{split}.limit=8" for split in ("train", "dev", "test")]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def table(path, rows):
    path.write_text("\n".join(",".join(map(str, row)) for row in [rows[0], *(row.values() for row in rows)]))


def stand_in(tiny, folder):
    """A folder of a hub model's name comes before the hub, so recipes run as they are."""
    for name, family in STAND_INS.items():
        shutil.copytree(tiny(family), folder / name)
    roomy = AutoConfig.from_pretrained(tiny("bart"), max_position_embeddings=512)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        AutoModelForSeq2SeqLM.from_config(roomy).save_pretrained(folder / "facebook/bart-base")
    judge = shutil.copytree(tiny("classifier"), folder / "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    config = judge / "config.json"
    config.write_text(config.read_text().replace('"draft"', '"bad"').replace('"formal"', '"good"'))


def furnish(tiny, folder):
    """Write the examples' files, and return the settings of their `recipe.yaml`."""
    stand_in(tiny, folder)
    for name in ("pairs", "unpaired", "clean", "train", "dev", "test"):
        table(folder / f"{name}.csv", PAIRS)
    for name in ("draft.txt", "paragraphs.txt", "examples.txt"):
        (folder / name).write_text("we test\n")
    (folder / "outputs.txt").write_text("we test\n" * len(PAIRS))
    table(folder / "rows.csv", [{"source": "we", "output": "we test", "target": "we"}])
    table(folder / "drafts.csv", [{"id": 1, "draft": "we test"}])
    table(folder / "ratings.csv", [{"source": "we", "output": "we"[:n], "rating": n} for n in (0, 1, 2)])
    ratings = [{"text": n, "rater": rater, "task": 1, "score": n, "seconds": 600} for rater in "ab" for n in (1, 5)]
    table(folder / "scores.csv", ratings)
    jobs.write_rows(folder / "test.jsonl", PAIRS)
    jobs.write_rows(folder / "levels.jsonl", [{"ranked": [row["target"], row["source"]]} for row in PAIRS])
    for name in ("runs/mine/sft", "runs/quickstart/ppo", "DIR"):
        shutil.copytree(tiny("gpt2"), folder / name)
    Policy.load(tiny("bart"), "{examples} {source}").save(folder / "runs/like/sft")
    (folder / "ds.json").write_text(json.dumps({"zero_optimization": {"stage": 1}}))
    data = dict.fromkeys(["train", "dev", "test"], "pairs.csv")
    terms = {"same": {"metric": "chrf"}}
    settings = jobs.settings(folder, tiny("bart"), reward="brevity", terms=terms, data=data)
    return settings | {"sft": {"epochs": 10, "learning_rate": 1e-2}, "evaluate": {"resamples": 100}}
