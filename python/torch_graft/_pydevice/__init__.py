"""Devices written in Python. The extension in python/csrc is their C half."""
