"""What the four packages' commands share."""
