"""Sessions and their events."""
