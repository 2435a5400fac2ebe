"""A version as an ONNX graph. Each part has a twin here, and tests hold the two together."""
