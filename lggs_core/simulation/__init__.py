"""Simulated heads, lesions and coils."""
