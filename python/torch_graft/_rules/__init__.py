"""Rules: what one op does for one device, tensor subclass or dispatch mode."""
