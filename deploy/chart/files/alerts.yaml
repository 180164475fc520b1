# The chart puts the release's job and namespace labels in each selector.
- alert: BellowsHasNoLeader
  expr: absent(bellows_leader{TARGET} == 1)
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: No Bellows replica is leading.
    description: Its pods are down, or cannot take the Lease, or another autoscaler holds it.
- alert: BellowsIsNotPlanning
  expr: time() - max(cluster_autoscaler_last_activity{TARGET,activity="mainSuccessful"}) > 300
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: Bellows has stopped making plans.
    description: The leader's /readyz and log name the watch or cloud call that is failing.
- alert: BellowsClusterIsUnhealthy
  expr: cluster_autoscaler_cluster_safe_to_autoscale{TARGET} == 0 and on (instance) bellows_leader{TARGET} == 1
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: Too many managed nodes are unready.
    description: Bellows removes no node until they recover.
- alert: BellowsScaleUpsFail
  expr: sum by (reason) (increase(cluster_autoscaler_failed_scale_ups_total{TARGET}[30m])) > 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: A scale-up failed with {{ $labels.reason }}.
    description: The status ConfigMap says which group is backed off, and why.
- alert: BellowsCloudCallsFail
  expr: sum(increase(cluster_autoscaler_errors_total{TARGET,type="cloudProviderError"}[5m])) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: Calls to the cloud keep failing.
    description: Check the leader's log, its credentials and the cloud's rate limits.
- alert: BellowsRefusesPods
  expr: max by (code) (bellows_pods_refused{TARGET,code=~"GroupAtMax|ClusterLimit|VolumeNodeGone"}) > 0
  for: 30m
  labels: {severity: warning}
  annotations:
    summary: Pending pods trigger no scale-up, because of {{ $labels.code }}.
    description: Each pod's events give the reason for every group.
- alert: BellowsMachinesDoNotJoin
  expr: max(cluster_autoscaler_nodes_count{TARGET,state="longUnregistered"}) > 0 or sum(increase(cluster_autoscaler_old_unregistered_nodes_removed_count{TARGET}[30m])) > 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: Instances were launched that never registered as nodes.
    description: Check the group's image, bootstrap script and route to the API server.
- alert: BellowsCannotReplaceNodes
  expr: max by (reason) (bellows_nodes_due{TARGET,action="Blocked",reason=~"Drifted|Expired"}) > 0
  for: 24h
  labels: {severity: info}
  annotations:
    summary: Nodes that are {{ $labels.reason }} cannot be replaced.
    description: Each node's ReplacementBlocked event says what keeps it, and what its owner has to do.
- alert: BellowsCannotReplaceFailingNodes
  expr: max by (reason) (bellows_nodes_due{TARGET,action="Blocked",reason=~"Interrupted|Unhealthy"}) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: Nodes that are {{ $labels.reason }} cannot be replaced.
    description: They are unhealthy, or the cloud has scheduled their end. Each node's ReplacementBlocked event says what keeps it.
- alert: BellowsHasStoppedReplacingNodes
  expr: max by (reason) (bellows_nodes_due{TARGET,action="Stopped"}) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: Bellows has stopped replacing nodes that are {{ $labels.reason }}.
    description: A group's new node has failed, or many nodes are unhealthy. The ReplacementStopped events say which.
- alert: BellowsOptionalCloudCallsFail
  expr: sum by (call) (increase(bellows_optional_calls_failed_total{TARGET}[5m])) > 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: The call {{ $labels.call }} keeps failing, so interruptions or dead machines go unhandled.
    description: The plan's warnings name the cause, such as a missing permission.
- alert: BellowsFoundADeadMachine
  expr: sum(increase(bellows_out_of_service_taints_total{TARGET}[15m])) > 0
  labels: {severity: info}
  annotations:
    summary: An instance ended with pods or volumes still on it.
    description: Its node has the out-of-service taint, so its pods start elsewhere. They were not shut down cleanly.
- alert: BellowsRefusesSurges
  expr: sum(increase(bellows_surges_total{TARGET,outcome="Refused"}[1h])) > 0
  labels: {severity: info}
  annotations:
    summary: A pod that asks for a successor before its eviction cannot have one, and keeps its node.
    description: Its SurgeRefused event gives the reason.
