"""Compare systems on test data.

`api` is the entry. It gets each system's outputs (`systems`), scores them (`metrics`), tests the differences
(`statistics`, `comparison`) and returns `results`, which `tables`, `terminal` and `report` display. `diagnostics` has
the tables that are about the metrics themselves.
"""
