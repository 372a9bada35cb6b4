"""The training engine, checkpoints and processes, and the supervised jobs: SFT and scorers."""
