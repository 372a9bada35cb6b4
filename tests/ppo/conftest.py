import pytest

from morl.pipeline import stages as pipeline
from tests import jobs


@pytest.fixture(scope="session")
def copier(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("copier")
    rows = [{"source": text, "target": text} for text in jobs.sentences(600)]
    sft = {"epochs": 12, "learning_rate": 1e-2, "batch_size": 64, "holdout": 0}
    pipeline.run(jobs.recipe(folder, tiny("llama"), data={"train": jobs.write_rows(folder / "a.jsonl", rows)}, sft=sft))
    return str(folder / "run/sft")
