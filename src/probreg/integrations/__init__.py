"""Adapters for optional libraries, each loaded on use."""
