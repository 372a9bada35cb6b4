"""Statistics, tables and the HTML report for systems that have already been scored. No torch."""
