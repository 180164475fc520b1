# The fake cloud of `cargo xtask demo`. docs/fake-cloud.md describes every key.
nodeGroups:
  - name: general
    maxSize: 10
    zones: [zone-a]
    pricePerHour: 0.19
    template:
      allocatable: {cpu: 3920m, memory: 15Gi, pods: 58}
      csiDrivers: []
    delays: {boot: 4s, podStart: 1s, podStop: 1s}

  - name: db-a
    maxSize: 5
    zones: [zone-a]
    pricePerHour: 0.25
    template: &database
      allocatable: {cpu: 3920m, memory: 29Gi, pods: 58}
      taints: [{key: dedicated, value: db, effect: NoSchedule}]
      csiDrivers:
        - {name: ebs.csi.aws.com, attachLimit: 25, topologyKeys: [topology.ebs.csi.aws.com/zone]}
    delays: &slow-storage {boot: 4s, csiDrivers: 3s, provision: 2s, attach: 1s, detach: 2s}

  - name: db-b
    maxSize: 5
    zones: [zone-b]
    pricePerHour: 0.25
    template: *database
    delays: *slow-storage

  - name: nvme
    maxSize: 5
    zones: [zone-a]
    pricePerHour: 0.34
    template:
      allocatable: {cpu: 3920m, memory: 29Gi, pods: 58}
      taints: [{key: dedicated, value: cache, effect: NoSchedule}]
      csiDrivers: []
      localVolumes:
        - {storageClass: local-nvme, count: 2, capacity: 400Gi}
    delays: {boot: 4s, localVolumes: 5s}

  - name: small
    maxSize: 10
    zones: [zone-a]
    pricePerHour: 0.11
    template:
      allocatable: {cpu: 1930m, memory: 3Gi, pods: 29}
      csiDrivers: []
    delays: {boot: 4s, podStart: 1s, podStop: 1s}
