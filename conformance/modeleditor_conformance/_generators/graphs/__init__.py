"""Cases of several nodes."""
