"""Training of a stream's generative model, and the scheduling and execution that all training jobs share."""
