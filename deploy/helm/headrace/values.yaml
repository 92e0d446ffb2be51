# Built from deploy/docker/, and pushed to a registry of yours.
image: headrace:0.1.0
imagePullSecrets: []

# Give one of these two: a hub name or a folder, or a repository (s3://..., or a folder in `volumes`).
model: ""
modelRepository: ""

# How long open streams have to finish when a pod is ended.
drainSeconds: 120

server:
  replicas: 1
  # More flags of `headrace serve`.
  args: []
  gpus: 0
  # `nvidia`, where that is not the nodes' default runtime, as on k3s.
  runtimeClassName: ""
  # A volume for each server keeps its rollouts, drift baselines and downloads. "" loses them with the pod.
  storage: 20Gi
  storageClassName: ""
  resources: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # With maxReplicas, `replicas` is the least. The target is waiting and running requests for each pod.
  autoscaling: {}
  #   maxReplicas: 4
  #   targetRequests: 16

# Pods that each run one worker of an LLM, and join every server. With any pool, the servers run no
# workers of their own for `model`. A pool takes the keys of `server` but for storage, and these:
workerPools: {}
#  h100:
#    image: headrace:0.1.0-vllm
#    model: ""            # the checkpoint, if not `model`
#    servedModelName: ""  # its name on the servers, if not the checkpoint's
#    gpus: 2
#    args: [--engine=vllm, --tensor-parallel-size=2]
#    maxSurge: 1          # 0 replaces pods in place, where no GPU is spare

secrets:
  # A Secret with `api-key`, `admin-key` and `join-secret`. Without it the chart makes one up, and keeps it
  # through upgrades. Give one if you render with `helm template`, which cannot see the last one.
  existing: ""
  # A Secret with `keys.toml`, from `headrace keys`. The servers follow its changes.
  keyFile: ""
  # A kubernetes.io/tls Secret, for the HTTP, gRPC and metrics ports.
  tls: ""

# For every pod: HF_TOKEN, the object store's credentials, OTEL_*.
env: []
envFrom: []
volumes: []
volumeMounts: []
serviceAccountName: ""

service:
  type: ClusterIP
  annotations: {}

monitoring:
  # Needs the Prometheus Operator.
  podMonitor: false
  podMonitorLabels: {}
  # How Prometheus checks `secrets.tls`.
  tlsConfig: {}
  # Autoscaling needs KEDA, and a Prometheus that labels the servers' metrics with `namespace` and `pod`.
  prometheusUrl: ""
