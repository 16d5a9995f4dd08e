apiVersion: v2
name: amdgpu-k8s
description: Advertises, shares, repartitions, checks and measures a node's AMD GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
# For ValidatingAdmissionPolicy, and the node's name in a pod's token.
kubeVersion: ">=1.30.0-0"
