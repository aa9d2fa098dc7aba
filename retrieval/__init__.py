"""Finds text: tokens, terms, vectors and scores. Knows nothing of users, sessions or SQL."""
