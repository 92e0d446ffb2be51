# An example: two servers without GPUs, in front of a pool of vLLM workers that grows with the queue.
#   helm install chat deploy/helm/headrace -f deploy/helm/gpu-pools.yaml
model: Qwen/Qwen3-32B

server:
  replicas: 2

workerPools:
  h100:
    image: headrace:0.1.0-vllm
    gpus: 2
    args: [--engine=vllm, --tensor-parallel-size=2]
    nodeSelector:
      nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    replicas: 2
    autoscaling:
      maxReplicas: 8
      targetRequests: 64

monitoring:
  podMonitor: true
  prometheusUrl: http://prometheus-operated.monitoring:9090
