# Written by `drlalloc train --algo kubernetes`, for `kube-scheduler --config`.
# Outside a pod with a service account, add clientConnection.kubeconfig.
# nvidia.com/gpu stands for the resource 'gpu'.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
percentageOfNodesToScore: 100
profiles:
- schedulerName: default-scheduler
  plugins:
    score:
      enabled:
      - {name: NodeResourcesFit, weight: 1}
      - {name: NodeResourcesBalancedAllocation, weight: 40}
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: RequestedToCapacityRatio
        resources:
        - {name: nvidia.com/gpu, weight: 2}
        requestedToCapacityRatio:
          shape:
          - {utilization: 0, score: 0}
          - {utilization: 10, score: 1}
          - {utilization: 20, score: 2}
          - {utilization: 30, score: 4}
          - {utilization: 40, score: 5}
          - {utilization: 50, score: 9}
          - {utilization: 60, score: 0}
          - {utilization: 70, score: 0}
          - {utilization: 80, score: 6}
          - {utilization: 90, score: 10}
          - {utilization: 100, score: 10}
  - name: NodeResourcesBalancedAllocation
    args:
      resources:
      - {name: cpu, weight: 1}
      - {name: memory, weight: 1}
      - {name: nvidia.com/gpu, weight: 1}
