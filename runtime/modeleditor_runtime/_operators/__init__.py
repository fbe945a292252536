"""What operators mean, for every provider."""
