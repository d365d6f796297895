"""`graft trace`: runs a script, and tells what its ops cost on the device."""
