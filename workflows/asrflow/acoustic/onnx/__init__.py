"""Tracing a model to ONNX, and checking the graph."""
