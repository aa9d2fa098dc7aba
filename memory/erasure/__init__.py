"""Erasure: rows at once, files soon after, and what has grown too old."""
