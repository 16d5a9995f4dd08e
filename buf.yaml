version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  # Other programs own these contracts, and their names cannot change.
  ignore: [proto/v1, proto/v1beta1, proto/metricssvc]
breaking:
  use: [FILE]
