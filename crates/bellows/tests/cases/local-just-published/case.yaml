about: >-
  node-1's two disks have just been published, and the volume controller has not marked them Available yet.
  It will, so the two pods wait for them and there is no second scale-up.
expect:
  scaleUp: {}
  unschedulable: {}
  scaleDown: []
