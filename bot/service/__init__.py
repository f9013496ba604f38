"""The composition root and the HTTP endpoints."""
