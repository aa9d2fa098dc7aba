"""Files in, passages out: readers, chunking and the walk of a folder."""
