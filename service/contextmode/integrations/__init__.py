"""Thin layers over the public calls, one for each ecosystem."""
