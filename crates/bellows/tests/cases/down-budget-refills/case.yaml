about: Ten nearly idle nodes hold two replicas each, under a budget of maxUnavailable 1. The budget refills as each
  replacement pod turns ready, so the pods can be evicted in turn. All twenty fit on one node, and nine go.
expect:
  scaleDownCount: 9
