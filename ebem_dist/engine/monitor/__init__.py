"""Showing how far a run is: on the terminal, the dashboard and Prometheus."""
