"""Metrics for text rewriting, and rewards composed from them.

Importing this package is cheap: torch and transformers load when a model metric is built.
"""

from rewards.errors import RewardError, Unreadable
from rewards.loading import catalog, load
from rewards.metric import Metric
from rewards.reward import Product, Reward, Scores, Term, as_reward

__all__ = ["Metric", "Product", "Reward", "RewardError", "Scores", "Term", "Unreadable", "as_reward", "catalog", "load"]
