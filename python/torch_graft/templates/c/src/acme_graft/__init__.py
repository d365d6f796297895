"""Holds the plugin, which Graft finds through an entry point. Programs need not import it."""
