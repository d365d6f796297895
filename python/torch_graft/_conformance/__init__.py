"""`graft check`: finds what is still wrong with a device."""
