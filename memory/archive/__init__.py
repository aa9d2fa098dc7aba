"""A store as a file: exports in JSON lines, and backups."""
