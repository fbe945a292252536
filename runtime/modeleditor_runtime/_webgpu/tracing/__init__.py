"""What an operator works with while its dispatches are traced."""
