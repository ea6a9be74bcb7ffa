"""Shows where a compiled model's time, memory and accuracy go."""
