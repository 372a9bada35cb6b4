"""Users' files as examples. Importing this package loads neither torch nor pyarrow."""

from morl.data.example import Example, as_batch
from morl.data.reading import read, read_outputs, read_ranked, stream, stream_document
from morl.data.spec import DataSpec

__all__ = ["DataSpec", "Example", "as_batch", "read", "read_outputs", "read_ranked", "stream", "stream_document"]
