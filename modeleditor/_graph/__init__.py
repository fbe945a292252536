"""What a model is made of: graphs, types, tensors and schemas."""
