"""Moves a product between streams and servers, as one file."""
