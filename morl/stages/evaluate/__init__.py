"""Compare systems on the test data."""

from morl.stages.evaluate.comparing import check, run, test_rows

__all__ = ["check", "run", "test_rows"]
