apiVersion: v2
name: plimsoll
description: A Kubernetes node autoscaler for AWS whose placement rules are WebAssembly policies
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: '>=1.29.0-0'
