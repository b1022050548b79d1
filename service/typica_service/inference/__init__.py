"""Runs models on images, and changes no stream. All passes of pretrained networks go through `scheduler`."""
