"""What runs in nova-compute."""
