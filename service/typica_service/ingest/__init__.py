"""The path of a streamed batch. Start at `ingestor`."""
