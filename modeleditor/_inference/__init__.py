"""Checking nodes against their schemas, and inferring the types and shapes of their outputs."""
