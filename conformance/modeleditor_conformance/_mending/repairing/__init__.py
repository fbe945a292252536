"""`repair`: rewrites the nodes that a target gets wrong into forms that it gets right."""
