"""What a model is fed: the user's files, made-up inputs, and a decoder's later steps."""
