"""Inspection of parts: scoring against memory banks, the training of those banks, and flagged parts."""
