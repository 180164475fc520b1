apiVersion: v2
name: bellows
description: A cluster autoscaler that understands storage, and takes Cluster Autoscaler's flags
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [autoscaling, cluster-autoscaler, storage]
