"""Finds a plugin, builds the bridge, and makes the plugin PyTorch's device.

Every `import torch` imports this package, so this file imports nothing.
"""
