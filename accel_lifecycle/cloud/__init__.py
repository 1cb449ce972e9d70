"""Clients for Cyborg and Placement."""
