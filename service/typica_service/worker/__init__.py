"""The worker: finds the training jobs that are due, and runs each under its stream's lease."""
