"""The ledger, the reconciler and the inventory."""
