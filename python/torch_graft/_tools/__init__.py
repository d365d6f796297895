"""The `graft` command and its parts, but for `graft check`."""
