"""A version as a file: safetensors or ONNX."""
