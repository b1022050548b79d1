"""Environments of a fixed camera. Frames are too dependent for a p-value, so the test is on magnitude and duration."""
