"""The models, loader and JSON Schema of desk.yml."""
