"""From traces to submissions."""
