"""Delivers the notices in each stream's outbox to the operator's receivers."""
