"""Array files: npy, npz, safetensors and JSON."""
