"""What the workers on outside engines, vLLM and TensorRT-LLM, share. Start at `async_engine`."""
