"""The stages of an experiment. Each has `check(recipe)`, which is quick, and `run(recipe)`."""
