# vLLM's own image, with Headrace in front of it. From the checkout:
#   docker build -f deploy/docker/vllm.Dockerfile -t headrace:0.1.0-vllm .
FROM vllm/vllm-openai:v0.32.0
ARG EXTRAS=otel,storage
RUN --mount=type=bind,target=/mnt /mnt/deploy/docker/install "$EXTRAS"
ENV HOME=/var/lib/headrace HEADRACE_HOST=0.0.0.0 HEADRACE_ENGINE_PYTHON=vllm=python3
USER 65532
EXPOSE 8000 8001 8002
ENTRYPOINT ["headrace"]
CMD ["serve", "--model-repository", "/models"]
