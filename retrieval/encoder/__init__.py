"""Text to unit vectors. The heavy libraries are imported only when a model is loaded."""
