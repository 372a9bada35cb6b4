"""Optimise a policy's reward with PPO and a KL penalty."""

from morl.stages.ppo.loop import check, folder, run

__all__ = ["check", "folder", "run"]
