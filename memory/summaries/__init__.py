"""Topics and summaries: what a long conversation is reduced to."""
