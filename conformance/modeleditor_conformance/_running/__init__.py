"""A conformance run: planned as jobs, spread over workers, and gathered into results."""
