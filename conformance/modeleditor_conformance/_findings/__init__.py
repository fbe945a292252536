"""From a run to a verdict, a cause and a reproducer."""
