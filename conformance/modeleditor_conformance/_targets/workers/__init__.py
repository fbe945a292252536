"""The processes in which a target may crash."""
