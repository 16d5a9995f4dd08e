"""The metrics service: GPU state and telemetry over gRPC, Prometheus and OTLP."""
