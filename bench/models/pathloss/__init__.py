"""Path loss from rays: the published comparison, and speed."""
