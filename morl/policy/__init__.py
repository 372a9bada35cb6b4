"""Policies: the only code that tells an encoder-decoder model from a decoder-only one."""

from morl.policy.policy import Policy

__all__ = ["Policy"]
