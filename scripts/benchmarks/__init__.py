"""Recall and speed, measured through the public interfaces. Run with scripts/bench."""
