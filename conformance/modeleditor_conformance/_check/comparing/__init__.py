"""`check --against`: how two models differ, and which edit is the cause."""
