"""What runs in cyborg-agent."""

from accel_lifecycle.agent import programmers  # noqa: F401
