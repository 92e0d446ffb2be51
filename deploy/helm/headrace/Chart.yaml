apiVersion: v2
name: headrace
description: An inference server for LLMs and tensor models, behind OpenAI's API and Triton's
type: application
version: 0.1.0
appVersion: 0.1.0
# For the preStop sleep.
kubeVersion: ">=1.30.0-0"
