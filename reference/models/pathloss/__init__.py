"""Path loss from rays: the networks and their training."""
