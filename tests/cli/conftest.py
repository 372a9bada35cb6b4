import pytest

from morl.pipeline import stages as pipeline
from tests import jobs


@pytest.fixture(scope="module")
def shouter(tiny, tmp_path_factory):
    """A policy that has learnt three rewrites by heart."""
    folder = tmp_path_factory.mktemp("shouter")
    texts = ["We test.", "The data is good.", "A bad model."]
    train = jobs.write_rows(folder / "shouts.jsonl", [{"source": text, "target": text.upper()} for text in texts])
    pipeline.run(jobs.recipe(folder, tiny("llama"), data={"train": train}, sft={"epochs": 120, "learning_rate": 1e-2}))
    return folder / "run/sft"
