"""An LLM in service: `loading` brings it up, and `model` takes a request for text to the fleet."""
