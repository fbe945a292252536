"""Checks a user's own model on some targets, and names the first node that is wrong."""
