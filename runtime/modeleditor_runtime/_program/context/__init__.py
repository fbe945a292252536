"""Compiled context models: `com.microsoft::EPContext` nodes."""
