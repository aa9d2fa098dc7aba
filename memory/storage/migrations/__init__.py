"""Ordered changes to the schema, run by Alembic when a store is opened."""
