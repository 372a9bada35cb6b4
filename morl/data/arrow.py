"""Parquet files and Hugging Face datasets. Their libraries are slow to import, so load late."""

from collections.abc import Callable, Iterator
from pathlib import Path

from morl.data.example import Row
from morl.data.memory import dataset_values
from morl.data.spec import DataSettings
from morl.data.text import opened
from morl.errors import MorlError
from rewards.errors import first_line, suggest

_BATCH_ROWS = 1024


def parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with opened(path) as file:
        try:
            batches = pq.ParquetFile(file).iter_batches(_BATCH_ROWS)
            rows = (row for batch in batches for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield f"{path}, row {number}", row
        except (pa.ArrowException, OSError, ValueError) as error:
            raise MorlError(f"{path}: is not readable as Parquet: {first_line(error)}") from None


def dataset_rows(spec: DataSettings, file_rows: Callable[[Path, str], Iterator[Row]]) -> Iterator[Row]:
    """One split of a dataset. `file_rows(path, name)` reads one of its text files."""
    import datasets

    place = str(Path(spec.path).expanduser()) if spec.path else spec.dataset
    try:
        if any(Path(str(place), name).exists() for name in ("state.json", "dataset_dict.json")):
            table = datasets.load_from_disk(place)
            if isinstance(table, datasets.DatasetDict):
                table = table[_choose_split(spec, list(table))]
        else:
            builder = datasets.load_dataset_builder(place, spec.config)
            files = builder.config.data_files
            split = _choose_split(spec, [str(name) for name in files])
            if builder.name in ("csv", "json", "text"):
                # `datasets` would guess types, and turn "NA" into None and "007" into 7.
                for name in files[split]:
                    local = datasets.DownloadManager().download_and_extract(str(name))
                    yield from file_rows(Path(local), name.removesuffix(".gz"))
                return
            table = datasets.load_dataset(place, spec.config, split=split)
    except MorlError:
        raise
    except Exception as error:  # The hub, fsspec and Arrow each raise families of their own.
        raise MorlError(f"{spec}: cannot be loaded as a dataset: {first_line(error)}") from error
    spec.refuse_unused("a dataset that is not kept as text files", "split", "config")
    for number, row in enumerate(dataset_values(table), 1):
        yield f"{spec}, row {number}", row


def _choose_split(spec: DataSettings, splits: list[str]) -> str:
    if spec.split is None and len(splits) == 1:
        return splits[0]
    if spec.split not in splits:
        hint = suggest(spec.split, splits) if spec.split else ""
        raise MorlError(f"{spec}: set `split` to one of {', '.join(splits)}.{hint}")
    return str(spec.split)
