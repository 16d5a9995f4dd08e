# One target per service. They differ only in their entry point, so a node stores the layers once.
#
#   docker build -f deploy/Dockerfile --target plugin -t REGISTRY/amdgpu-plugin:0.1.0 .

# Any glibc image with sh, coreutils, libstdc++ and Python 3.11 or newer.
ARG BASE=python:3.11-slim-bookworm
# It has BASE's Python at the same path, with pip; and either apt, or gcc and libdrm's amdgpu.ids.
ARG BUILD_BASE=${BASE}

FROM ${BUILD_BASE} AS build
RUN if ! command -v gcc || ! test -e /usr/share/libdrm/amdgpu.ids; then \
      apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libdrm-common; \
    fi
# For a mirror, or for a directory of wheels where there is no network.
ARG PIP_INDEX_URL
ARG PIP_NO_INDEX
ARG PIP_FIND_LINKS
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src
COPY requirements.txt deploy/requirements-build.txt ./
# The Kubernetes client's unused asyncio twin would be a third of the environment.
RUN python3 -m venv --without-pip /opt/amdgpu-k8s \
 && python3 -m pip --python /opt/amdgpu-k8s/bin/python install --quiet --no-deps --no-compile \
      --only-binary :all: -r requirements.txt \
 && rm -r /opt/amdgpu-k8s/lib/python3*/site-packages/kubernetes/aio \
 && python3 -m compileall -q -j 0 --invalidation-mode unchecked-hash /opt/amdgpu-k8s/lib \
 && python3 -m pip install --quiet --no-deps --no-compile --target /backend -r requirements-build.txt
COPY . .
# The package installs without libamvgpu.so when that fails to compile; an image must not.
RUN PYTHONPATH=/backend python3 -m hatchling build --target wheel --directory /dist \
 && python3 -m pip --python /opt/amdgpu-k8s/bin/python install --quiet --no-deps --no-compile /dist/*.whl \
 && python3 -m compileall -q --invalidation-mode unchecked-hash /opt/amdgpu-k8s/lib/python3*/site-packages/am[dv]* \
 && /opt/amdgpu-k8s/bin/python -c 'import amvgpu.library as l; print(l.find_library().name)'

FROM ${BASE} AS runtime
# The official Python images have no bytecode, and a read-only root could never cache any.
RUN python3 -m compileall -q -j 0 -x '/(site-packages|tests?|idlelib|lib2to3|turtledemo)/' \
      "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /usr/share/libdrm/amdgpu.ids /usr/share/libdrm/
COPY --from=build /opt/amdgpu-k8s /opt/amdgpu-k8s
ENV PATH=/opt/amdgpu-k8s/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
# A base that lacks a library fails here, and not on a node.
RUN python3 -c 'import grpc, ssl, yaml, kubernetes.config'
LABEL org.opencontainers.image.title=amdgpu-k8s org.opencontainers.image.licenses=Apache-2.0

FROM runtime AS partitioner
ENTRYPOINT ["amdgpu-partitioner"]

FROM runtime AS health
ENTRYPOINT ["amdgpu-health"]

FROM runtime AS metricssvc
EXPOSE 5000
ENTRYPOINT ["amdgpu-metricssvc"]

FROM runtime AS plugin
ENTRYPOINT ["amdgpu-plugin"]
