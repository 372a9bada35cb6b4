"""Training data that rules and models make."""
