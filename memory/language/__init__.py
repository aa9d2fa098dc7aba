"""Rules for English and Chinese: what a turn states, and where two texts clash. No storage."""
