"""Settings, and the fit, segment and label jobs."""
