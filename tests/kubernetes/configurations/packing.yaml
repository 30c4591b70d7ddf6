apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      multiPoint:
        enabled:
          - name: NodeResourcesBalancedAllocation
            weight: 2
      score:
        enabled:
          - name: NodeResourcesFit
            weight: 3
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
            resources:
              - name: cpu
                weight: 2
              - name: memory
              - name: nvidia.com/gpu
                weight: 5
      - name: NodeResourcesBalancedAllocation
        args:
          resources:
            - name: cpu
            - name: memory
            - name: nvidia.com/gpu
            - name: ephemeral-storage
