"""The error that users are meant to read."""


class MorlError(Exception):
    """A problem that the user can fix. The command line prints it on one line, without a traceback."""
