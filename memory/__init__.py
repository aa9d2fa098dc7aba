"""What is remembered, and by which rules."""
