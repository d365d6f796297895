"""Each suite is a module whose `cases` lists its tests for a device."""
