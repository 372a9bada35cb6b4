"""Metric-oriented reinforcement learning for models that rewrite text."""
