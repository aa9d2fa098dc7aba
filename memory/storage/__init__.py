"""SQL, which is the truth, and the data folder around it."""
