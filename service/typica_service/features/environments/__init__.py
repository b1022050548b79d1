"""Environments: detecting switches between them, enrolling them, reviewing them, and judging images against them."""
