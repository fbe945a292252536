"""What is run: a model, its inputs and its circumstances."""
