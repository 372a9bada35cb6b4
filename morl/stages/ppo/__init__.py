"""Optimise a policy's reward with PPO and a KL penalty."""

from morl.stages.ppo.identity import check, folder, resolved
from morl.stages.ppo.loop import run

__all__ = ["check", "folder", "resolved", "run"]
