"""Card models, one family to a module."""
