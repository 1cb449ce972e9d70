"""The parts of Linux that stand between a card and sysfs."""
