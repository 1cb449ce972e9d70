"""The accel-lifecycle command."""
