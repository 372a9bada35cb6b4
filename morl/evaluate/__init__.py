"""Compare systems on test data: outputs, scores, statistics, tables and the report."""
