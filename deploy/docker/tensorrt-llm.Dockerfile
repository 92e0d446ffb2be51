# TensorRT-LLM's own image, with Headrace in front of it. From the checkout:
#   docker build -f deploy/docker/tensorrt-llm.Dockerfile -t headrace:0.1.0-tensorrt-llm .
FROM nvcr.io/nvidia/tensorrt-llm/release:1.2.1
ARG EXTRAS=otel,storage
RUN --mount=type=bind,target=/mnt /mnt/deploy/docker/install "$EXTRAS"
ENV HOME=/var/lib/headrace HEADRACE_HOST=0.0.0.0 HEADRACE_ENGINE_PYTHON=tensorrtllm=python3
USER 65532
EXPOSE 8000 8001 8002
# NVIDIA's script matches CUDA to the host's driver, and then becomes the command.
ENTRYPOINT ["/opt/nvidia/nvidia_entrypoint.sh", "headrace"]
CMD ["serve", "--model-repository", "/models"]
