"""A simulated host and cloud, for tests, plugin authors and the demo."""
