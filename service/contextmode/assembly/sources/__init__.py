"""One module for each kind of candidate. A new kind of memory is one more of these."""
