"""Environments of varied images, with calibrated tests for a shift in their distribution."""
