"""Build a prompt: sources offer candidates, `fit` chooses among them, `render` writes them."""
