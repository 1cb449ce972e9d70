"""The simulated cloud, with production services in place of its stand-ins."""
