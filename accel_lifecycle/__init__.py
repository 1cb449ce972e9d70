"""Accelerator lifecycle plugins for OpenStack Nova and Cyborg."""
