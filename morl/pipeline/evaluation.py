"""A recipe's comparison."""

from morl.evaluate.comparing import check, run

__all__ = ["check", "run"]
