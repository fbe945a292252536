"""From templates to WGSL."""
