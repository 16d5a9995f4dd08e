# k3s started with --kubelet-arg=root-dir=/data/kubelet. Without that flag the defaults are right.
# The kubelet moves pod-resources with its root, and leaves device-plugins where it was.
kubelet:
  podResourcesDir: /data/kubelet/pod-resources
