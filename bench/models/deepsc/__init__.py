"""What is measured of DeepSC."""
