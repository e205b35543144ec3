"""ONNX export, and the box encoder for trackers."""
