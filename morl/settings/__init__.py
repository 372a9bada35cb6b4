"""The settings of each job. A recipe's sections and the library's keywords are these same classes."""
