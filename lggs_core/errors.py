"""The one kind of error that users are meant to see."""


class LggsError(Exception):
    """Bad input or configuration. The message is one line that names the cause."""
