"""Latency, throughput and parity, beside other tools."""
