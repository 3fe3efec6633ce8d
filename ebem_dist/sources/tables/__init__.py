"""The formats that hold point sets, and the choice of their columns."""
