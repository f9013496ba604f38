"""Text embeddings from the local model or an OpenAI-compatible endpoint."""
