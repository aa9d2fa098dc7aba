"""Claims about users and subjects, and whom to believe when they disagree."""
