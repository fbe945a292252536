"""One function for each rule, and one file for each family."""
