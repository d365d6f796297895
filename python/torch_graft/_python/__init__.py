"""Devices written in Python. The files _python_*.c beside this folder are their C half."""
