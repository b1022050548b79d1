"""Decodes request bodies into frames, and renders images for people."""
