"""One module per device kind: discover, prepare, release."""
