"""The kinds of target, one runtime to a file."""
