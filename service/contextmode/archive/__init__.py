"""Export, import, backups and reindexing."""
