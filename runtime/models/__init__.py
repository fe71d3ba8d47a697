"""What every loaded model shares, and a folder for each model. `runtime.catalog` finds them by name."""
