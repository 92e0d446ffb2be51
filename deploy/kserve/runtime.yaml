# Headrace as a KServe runtime. A model's storageUri holds a whole repository, as for Triton's runtime.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: headrace
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8002"
  # None is selected by itself, so that models on other runtimes stay there. Say `runtime: headrace`.
  supportedModelFormats:
    - name: headrace
    - name: triton
      version: "2"
    - name: onnx
      version: "1"
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: headrace:0.1.0
      args:
        - serve
        - --model-repository=/mnt/models
        - --http-port=8080
        - --grpc-port=9000
        # KServe's gateway authenticates. For keys of Headrace's own, add HEADRACE_API_KEY.
        - --allow-unauthenticated
      readinessProbe:
        httpGet:
          path: /v2/health/ready
          port: 8080
      resources:
        requests:
          cpu: "1"
          memory: 2Gi
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
        runAsNonRoot: true
