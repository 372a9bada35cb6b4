"""Processes, optimisation, checkpoints and logs: the only code that touches accelerate and DeepSpeed."""
