"""Sums over a run's items, and the means and intervals that come of them."""
