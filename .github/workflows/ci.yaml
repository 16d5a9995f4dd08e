name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  nox:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        sessions: [lint types proto, tests]
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false} # buf compares with main
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: ./dev nox -s ${{ matrix.sessions }}

  audit:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - run: >-
          pipx run pip-audit --strict --no-deps --disable-pip
          -r requirements.txt -r deploy/requirements-build.txt

  # These runners have cgroup v2 only, which the local cluster refuses. The chart runs on kind.
  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: mamba-org/setup-micromamba@v2
      - uses: helm/kind-action@v1
        with: {cluster_name: kind}
      - name: Build the images
        run: |
          for service in plugin partitioner health metricssvc; do
            docker build -f deploy/Dockerfile --target "$service" -t "localhost/amdgpu-$service:ci" .
            kind load docker-image "localhost/amdgpu-$service:ci"
          done
      - name: Install the chart
        run: >-
          helm install amdgpu-k8s deploy/chart -n amdgpu-k8s --create-namespace --wait
          --set image.tag=ci,simulator.enabled=true
      - run: E2E_KUBECONFIG="$HOME/.kube/config" ./dev nox -s e2e
      - if: failure()
        run: kubectl -n amdgpu-k8s logs daemonset/amdgpu-k8s --all-containers --prefix
