"""Users' files and rows as examples. Importing this package loads neither torch nor pyarrow."""

from morl.data.example import Example, as_batch
from morl.data.reading import DataSpec, Rows, as_spec, read, read_outputs, read_ranked, split, stream, stream_document

__all__ = [
    "DataSpec",
    "Example",
    "Rows",
    "as_batch",
    "as_spec",
    "read",
    "read_outputs",
    "read_ranked",
    "split",
    "stream",
    "stream_document",
]
