"""Turn a recipe into the library's jobs, and run them in order."""
