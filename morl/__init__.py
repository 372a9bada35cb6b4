"""Metric-oriented reinforcement learning for models that rewrite text.

    policy = morl.sft("facebook/bart-base", train=pairs)
    better = morl.ppo(policy, reward=my_function, prompts=drafts)
    morl.evaluate({"sft": policy, "ppo": better}, test=held_out)

Importing this package is instant: torch loads when one of its names is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from morl.errors import MorlError

if TYPE_CHECKING:
    from morl.api import audit, ppo, rerank, sft, train_scorer
    from morl.data import split
    from morl.data.bundled import sample
    from morl.evaluate.api import evaluate
    from morl.policy import Policy
else:
    # Two functions share their names with packages. Python binds a package's name only when it is first imported,
    # so importing these now, while they are empty, and dropping the names leaves those to the functions.
    for _package in ("ppo", "evaluate"):
        importlib.import_module(f"morl.{_package}")
        del globals()[_package]

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'morl' has no attribute {name!r}")
        return getattr(importlib.import_module(f"morl.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


_HOMES = dict.fromkeys(["sft", "ppo", "train_scorer", "audit", "rerank"], "api")
_HOMES |= {"evaluate": "evaluate.api", "Policy": "policy", "split": "data", "sample": "data.bundled"}

__all__ = ["MorlError", "Policy", "audit", "evaluate", "ppo", "rerank", "sample", "sft", "split", "train_scorer"]
