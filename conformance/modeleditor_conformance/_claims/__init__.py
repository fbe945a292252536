"""What a target says that it supports: the file, and which cases lie within it."""
