"""Pages, and the files that CI systems read."""
