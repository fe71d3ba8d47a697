"""Path loss from rays."""
