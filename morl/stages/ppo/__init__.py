"""Optimise a policy's reward with PPO and a KL penalty."""

from morl.stages.ppo.identity import check, folder, settled
from morl.stages.ppo.loop import run

__all__ = ["check", "folder", "run", "settled"]
