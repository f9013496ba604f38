"""The fake OpenAI server and its request validation."""
