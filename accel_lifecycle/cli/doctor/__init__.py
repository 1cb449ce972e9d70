"""``accel-lifecycle doctor``: checks a host before go-live, and changes nothing."""

from accel_lifecycle.cli.doctor.command import Doctor

__all__ = ['Doctor']
