"""Graft's changes to PyTorch's Python, for what has no hook."""
