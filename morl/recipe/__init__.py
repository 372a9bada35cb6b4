"""The recipe: one YAML file that describes a whole experiment."""
