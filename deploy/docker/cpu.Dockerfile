# The embedded engine, and tensor models. From the checkout:
#   docker build -f deploy/docker/cpu.Dockerfile -t headrace:0.1.0 .
ARG BASE=python:3.12-slim
FROM $BASE
ARG EXTRAS=onnx,otel,storage
RUN --mount=type=bind,target=/mnt /mnt/deploy/docker/install "$EXTRAS"
ENV HOME=/var/lib/headrace HEADRACE_HOST=0.0.0.0
USER 65532
EXPOSE 8000 8001 8002
ENTRYPOINT ["headrace"]
CMD ["serve", "--model-repository", "/models"]
