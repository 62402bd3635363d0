"""Runs clusters on Kubernetes, with a pod for each node, in one namespace of a kubeconfig context."""
