"""Changes a user's model, and keeps the result only if it computes the same."""
