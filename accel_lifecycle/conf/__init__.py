"""Options, and their parsed form."""
