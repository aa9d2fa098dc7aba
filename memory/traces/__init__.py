"""What each prompt held, by id, and how much traffic there was."""
