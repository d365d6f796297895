"""Runs at the start of each Python process of the tests, which has this folder on its path."""

import gc

# While PyTorch is imported, full collections find nothing and take a seventh of the time. The young
# generations are collected as ever.
gc.set_threshold(*gc.get_threshold()[:2], 1000)
