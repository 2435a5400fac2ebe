"""Small classifiers, trained here, and their outputs on shifted inputs."""
