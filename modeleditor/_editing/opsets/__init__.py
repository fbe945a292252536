"""Moving a model to another opset, and to the IR version that goes with it."""
