"""The HTTP API, its Redis store, the training worker and the command line."""
