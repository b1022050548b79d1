"""Typica through HTTP, with every batch on disk, beside a baseline measured in the same run."""
