"""`calibrant demo`: a long-tailed Fashion-MNIST network, taken through the public API."""
