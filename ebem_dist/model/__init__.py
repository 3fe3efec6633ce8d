"""A fitted model as one record: its features, mixture, class predictor and legend."""
