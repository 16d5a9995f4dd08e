#!/usr/bin/env bash
# Builds the four images from deploy/Dockerfile with no engine and no registry, into DIR/images.tar.
# Their base is a handful of unpacked Debian packages. Running it again with the same DIR rebuilds
# only what changed. Needs root.
set -euo pipefail
(($# == 1)) || { echo "usage: ${0##*/} DIR" >&2; exit 2; }
checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
mkdir -p "$1" && cd "$1"
work=$PWD

BASE_PACKAGES=(python3 libstdc++6 dash coreutils)
BUILD_PACKAGES=(python3-pip python3-venv gcc libc6-dev libdrm-common)

if ! command -v buildah >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 \
    install -y -qq --no-install-recommends buildah
fi
[[ -n $(apt-cache madison python3) ]] || apt-get update -qq
export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$work/storage" --runroot "$work/run" --storage-driver overlay "$@"; }

# NAME PARENT PACKAGE...: adds the packages, and whatever they need that no earlier call brought.
# Nothing is configured, which is what makes this take seconds.
debian_image() {
  local name=$1 parent=$2 container root deb
  shift 2
  mkdir -p debs/partial
  apt-get -qq -y -o Dir::State::status=/dev/null -o "Dir::Cache::archives=$work/debs" \
    -o Dir::Cache::pkgcache= -o APT::Sandbox::User=root \
    install --download-only --no-install-recommends "$@"
  container=$(buildah from --pull-never "$parent")
  root=$(buildah mount "$container")
  for deb in debs/*.deb; do
    [[ -e $deb.unpacked ]] || { touch "$deb.unpacked" && echo "$deb"; }
  done | xargs -P "$(nproc)" -I{} dpkg-deb -x {} "$root"
  rm -rf "$root"/usr/share/{doc,info,locale,man}
  install -d -m 1777 "$root/tmp"
  buildah commit --quiet --rm "$container" "$name" >/dev/null
}

if ! buildah inspect --type image localhost/build-base:local >/dev/null 2>&1; then
  rm -f debs/*.unpacked debs/*.deb
  debian_image localhost/base:local scratch "${BASE_PACKAGES[@]}"
  debian_image localhost/build-base:local localhost/base:local "${BUILD_PACKAGES[@]}"
fi

# Fetched out here, where pip knows this machine's index and certificates.
version=$(basename debs/python3_*.deb | sed -E 's/python3_([0-9]+\.[0-9]+).*/\1/')
python3 -m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
  --python-version "$version" --dest wheels \
  -r "$checkout/requirements.txt" -r "$checkout/deploy/requirements-build.txt"

rm -rf layout
for service in plugin partitioner health metricssvc; do
  name=localhost/amdgpu-$service:local
  buildah build --layers --pull-never --volume "$work/wheels:/wheels:ro" \
    --build-arg BASE=localhost/base:local --build-arg BUILD_BASE=localhost/build-base:local \
    --build-arg PIP_NO_INDEX=1 --build-arg PIP_FIND_LINKS=/wheels \
    --file "$checkout/deploy/Dockerfile" --target "$service" --tag "$name" "$checkout"
  buildah push --quiet "$name" "oci:layout:$name"
done
tar -C layout -cf images.tar .
