"""The one error that only the queries raise."""

from accel_lifecycle import errors


class BadName(errors.Error):
    """A name matches nothing, or more than one thing."""

    code = 'bad-name'
