"""Cases of one node, one family of operators to a file."""
