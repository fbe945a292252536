"""From bytes to a graph, and back."""
