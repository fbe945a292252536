"""From placed nodes to steps that run."""
