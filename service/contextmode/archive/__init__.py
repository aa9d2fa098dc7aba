"""Export, import and reindexing."""
