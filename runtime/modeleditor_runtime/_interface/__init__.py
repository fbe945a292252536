"""What a provider is."""
