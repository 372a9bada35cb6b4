"""The `morl` command. It imports torch only once a job starts."""
