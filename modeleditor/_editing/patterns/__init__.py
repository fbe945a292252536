"""Finding nodes by the shape of the graph around them, and rewriting them."""
