"""Cameras that cycle through presets. Each frame is routed to its preset, which is then tracked as a fixed camera."""
