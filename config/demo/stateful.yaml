# Two stateful workloads for the demo: `db` has zonal volumes, and `cache` has local NVMe volumes.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: zonal}
provisioner: ebs.csi.aws.com
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local-nvme}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  serviceName: db
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      tolerations: [{key: dedicated, value: db}]
      containers:
        - name: db
          image: postgres
          resources: {requests: {cpu: 3, memory: 4Gi}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: zonal, accessModes: [ReadWriteOnce], resources: {requests: {storage: 300Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: cache}
spec:
  replicas: 4
  serviceName: cache
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      tolerations: [{key: dedicated, value: cache}]
      containers:
        - name: cache
          image: redis
          resources: {requests: {cpu: 500m, memory: 4Gi}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: local-nvme, accessModes: [ReadWriteOnce], resources: {requests: {storage: 300Gi}}}
