"""Compares a computation on a device with the same on the CPU."""
