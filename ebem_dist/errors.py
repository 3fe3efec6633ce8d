"""Errors meant for users. Each message names the file, the cause and the remedy."""


class EbemError(Exception):
    """A failure that the command line shows as one message, with no traceback."""


class InputError(EbemError, ValueError):
    """An input cannot be used."""


class UsageError(EbemError, ValueError):
    """The settings are wrong, or do not suit the input or the output."""
