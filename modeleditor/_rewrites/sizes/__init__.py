"""What the simplifier knows about sizes that are not fixed."""
