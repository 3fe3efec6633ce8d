"""Errors meant for users. Each message names the file, the cause and the remedy."""


class EbemError(Exception):
    """A failure that the command line shows as one message, with no traceback."""


class InputError(EbemError, ValueError):
    """An input cannot be used."""


class UsageError(EbemError, ValueError):
    """The settings are wrong, or do not suit the input or the output."""


class InputChanged(InputError):
    """An input changed while it was being read, so the next run is to take it up."""

    def __str__(self) -> str:
        return "it changed while it was being read, and will be taken up by the next run"


class InputEmpty(InputError):
    """An input is readable, but holds no data."""

    def __str__(self) -> str:
        return "it has no valid pixel; check its mask, alpha channel or no-data value"


class InputSkipped(InputError):
    """An input is readable, but is no part of the data: an empty partition, or a file of labels."""


class InputCrashed(InputError):
    """An input brought down each worker that read it."""

    def __str__(self) -> str:
        return (
            "it stopped every worker that tried it, by a crash in its decoder or for lack of "
            "memory; save it again in another form, or give the workers more memory"
        )
