"""Fit and score what is learned from the labelled examples."""
