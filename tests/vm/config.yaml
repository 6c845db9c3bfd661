cloud: metal
master: true
clusterId: demo.example.com
internalIp: 10.77.0.1
kubeconfig: none
# Scenarios append to this list.
volumes:
  - {id: main, device: /dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_main, tags: {k8s.io/etcd/main: a/a}}
