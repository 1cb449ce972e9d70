"""``accel-lifecycle demo``: the lifecycle, played on the simulated cloud."""
