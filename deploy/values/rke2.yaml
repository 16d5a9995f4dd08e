# RKE2 with `kubelet-arg: [root-dir=/var/lib/rancher/kubelet]`, on hosts that enforce SELinux.
kubelet:
  podResourcesDir: /var/lib/rancher/kubelet/pod-resources
metricssvc:
  # The default type, container_t, may not use sockets and files of the host.
  seLinuxOptions: {type: spc_t}
