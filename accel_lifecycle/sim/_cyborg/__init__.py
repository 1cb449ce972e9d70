"""The second interpreter, which runs Cyborg: it and Nova cannot share one CONF."""
