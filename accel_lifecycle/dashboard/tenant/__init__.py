"""The panel Project > Compute > Accelerators, for tenants."""
