"""Optimise a policy's reward with PPO and a KL penalty."""
