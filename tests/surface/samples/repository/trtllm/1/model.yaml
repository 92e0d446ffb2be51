model: org/chat
tensor_parallel_size: 2
kv_cache_config:
  free_gpu_memory_fraction: 0.8
triton_config:
  max_batch_size: 0
