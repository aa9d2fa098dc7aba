"""Documents in collections: storing them, and finding their passages."""
