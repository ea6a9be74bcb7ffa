"""What the tests share: small ONNX models, the checks on a compiled one, and the tools that some need."""
