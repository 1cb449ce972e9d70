"""The hooks that enabled_hooks can name."""
