"""Turn a recipe into the library's jobs, and run them in order. `stages.run(recipe)` is what `morl run` does."""
