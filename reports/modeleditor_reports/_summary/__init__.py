"""What results amount to."""
