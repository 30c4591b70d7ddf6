apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - plugins:
      score:
        disabled:
          - name: NodeResourcesBalancedAllocation
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: RequestedToCapacityRatio
            resources:
              - {name: cpu, weight: 3}
              - {name: memory, weight: 1}
              - {name: nvidia.com/gpu, weight: 2}
              - {name: ephemeral-storage, weight: 1}
            requestedToCapacityRatio:
              shape:
                - {utilization: 5, score: 0}
                - {utilization: 33, score: 10}
                - {utilization: 70, score: 3}
                - {utilization: 95, score: 0}
