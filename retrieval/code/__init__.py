"""What source files define and use, and how a question leads into them."""
