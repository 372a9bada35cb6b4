from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from morl.data import DataSpec, Example, read
from morl.errors import MorlError

TABLE = {"source": ["NA", "007"], "references": [["a", "b"], ["c"]]}
ROWS = [Example("NA", ("a", "b")), Example("007", ("c",))]


@pytest.fixture(autouse=True)
def _private_and_offline(write, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def test_parquet(write):
    pq.write_table(pa.table(TABLE), "a.parquet")
    assert read("a.parquet") == ROWS
    with pytest.raises(MorlError, match=r"b\.parquet: is not readable as Parquet"):
        read(write("b.parquet", Path("a.parquet").read_bytes()[:-20]))


def test_a_saved_dataset_gives_its_labels_by_name(write):
    table = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [1, 0]})
    table.cast_column("label", datasets.ClassLabel(names=["casual", "formal"])).save_to_disk("saved")
    spec = DataSpec(path="saved")
    assert read(spec) == [Example("a", (), {"label": "formal"}), Example("b", (), {"label": "casual"})]
    before = spec.fingerprint()
    write("saved/cache-123.arrow", "left by map")
    assert spec.fingerprint() == before


def test_a_split_is_never_guessed():
    table = datasets.Dataset.from_dict(TABLE)
    datasets.DatasetDict(train=table.select([0]), test=table).save_to_disk("saved")
    assert read(DataSpec(path="saved", split="test")) == ROWS
    with pytest.raises(MorlError, match="set `split` to one of train, test"):
        read("saved")


def test_a_repository_of_parquet_files():
    Path("repo").mkdir()
    pq.write_table(pa.table(TABLE), "repo/train.parquet")
    assert read("repo") == ROWS
    # `dataset` takes whatever `load_dataset` does, which lets a folder stand in for the hub.
    before = DataSpec(dataset="repo").fingerprint()
    pq.write_table(pa.table(TABLE).slice(1), "repo/train.parquet")
    assert DataSpec(dataset="repo").fingerprint() != before


def test_a_repository_of_csv_files_keeps_its_text(write):
    write("repo/train.csv", "source,target\nx,y\n")
    write("repo/test.csv", "source,target\nNA,007\n")
    assert read(DataSpec(path="repo", split="test")) == [Example("NA", ("007",))]


def test_a_folder_without_data():
    Path("empty").mkdir()
    with pytest.raises(MorlError, match="empty: cannot be loaded as a dataset"):
        read("empty")
