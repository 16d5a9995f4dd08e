# For a node with two GPUs.
gpu-config-profiles:
  whole:
    profiles:
      - {computePartition: SPX, memoryPartition: NPS1}
  split:
    profiles:
      - {computePartition: CPX, memoryPartition: NPS1}
  halves:
    profiles:
      - {computePartition: DPX, memoryPartition: NPS1}
  second-only:
    skippedGPUs:
      ids: [0]
    profiles:
      - {computePartition: CPX, memoryPartition: NPS1}
  nps4:
    profiles:
      - {computePartition: CPX, memoryPartition: NPS4}
  quarters-nps4:
    profiles:
      - {computePartition: QPX, memoryPartition: NPS4}
gpuClientSystemdServices:
  names: [telemetry, fans.service, absent, asleep]
