apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local-nvme}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: Node
metadata:
  name: node-1
  uid: bb8ea25b-2bf9-55e9-a3a1-8f9c6f83c437
  labels: {kubernetes.io/hostname: node-1, kubernetes.io/os: linux, kubernetes.io/arch: amd64, topology.kubernetes.io/zone: us-east-1a}
  creationTimestamp: '2026-01-01T11:59:40Z'
status:
  capacity: {cpu: '4', memory: 16Gi, pods: '58'}
  allocatable: {cpu: '4', memory: 16Gi, pods: '58'}
  conditions:
  - {type: Ready, status: 'True', lastTransitionTime: '2026-01-01T11:59:40Z'}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-db-0, namespace: default, uid: 88e832b3-de45-58a2-a635-c4f49325fa92}
spec:
  storageClassName: local-nvme
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 300Gi}
status: {phase: Pending}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-0
  namespace: default
  uid: be2925c4-5ca8-587c-9d7c-495fb6d917d0
  labels: {app: db}
  ownerReferences:
  - {apiVersion: apps/v1, kind: StatefulSet, name: db, uid: 983aaf0c-db90-5e83-86cd-70730da31dc1, controller: true}
spec:
  containers:
  - name: db
    image: registry.example/db:1
    resources:
      requests: {cpu: 500m, memory: 256Mi}
  volumes:
  - name: data
    persistentVolumeClaim: {claimName: data-db-0}
status:
  phase: Pending
  conditions:
  - {type: PodScheduled, status: 'False', reason: Unschedulable}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-db-1, namespace: default, uid: eca345b3-a9e5-5ca3-8df6-1cb1f82ffcd4}
spec:
  storageClassName: local-nvme
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 300Gi}
status: {phase: Pending}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-1
  namespace: default
  uid: 41c72387-d316-5989-9d9d-0d86d735fdf3
  labels: {app: db}
  ownerReferences:
  - {apiVersion: apps/v1, kind: StatefulSet, name: db, uid: 983aaf0c-db90-5e83-86cd-70730da31dc1, controller: true}
spec:
  containers:
  - name: db
    image: registry.example/db:1
    resources:
      requests: {cpu: 500m, memory: 256Mi}
  volumes:
  - name: data
    persistentVolumeClaim: {claimName: data-db-1}
status:
  phase: Pending
  conditions:
  - {type: PodScheduled, status: 'False', reason: Unschedulable}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: default, uid: 983aaf0c-db90-5e83-86cd-70730da31dc1}
spec:
  serviceName: db
  replicas: 2
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
      - name: db
        image: registry.example/db:1
        resources:
          requests: {cpu: 500m, memory: 256Mi}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk-0}
spec:
  storageClassName: local-nvme
  accessModes: [ReadWriteOnce]
  capacity: {storage: 400Gi}
  local: {path: /mnt/disk-0}
  nodeAffinity:
    required:
      nodeSelectorTerms:
      - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-1]}]
status: {phase: Pending}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk-1}
spec:
  storageClassName: local-nvme
  accessModes: [ReadWriteOnce]
  capacity: {storage: 400Gi}
  local: {path: /mnt/disk-1}
  nodeAffinity:
    required:
      nodeSelectorTerms:
      - matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node-1]}]
status: {phase: Pending}
