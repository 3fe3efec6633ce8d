"""The E-step, sampling and prediction in PyTorch and Triton. `mixture.devices` is the way in."""
