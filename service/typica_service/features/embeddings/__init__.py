"""What a stream's generative model and backbone give: embeddings, reconstructions and generated samples."""
