"""From the paths that a user names to a list of inputs."""
