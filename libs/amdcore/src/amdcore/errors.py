"""The errors that end a command with a message rather than a traceback."""


class Failure(Exception):
    """Something is wrong with the node or the cluster. The text names the cause."""

    exit_code = 1


class BadInput(Failure):
    """A flag, variable or file that the user wrote is wrong. The text names the place."""

    exit_code = 2
