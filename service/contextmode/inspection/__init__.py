"""What the inspector shows."""
