# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# What a node image for kubeadm holds: kubeadm, a unit for kubelet, a network plugin and a runtime that starts at boot.

bake() {
  local n=$1 root=$state/n$1/root from=kubernetes${2:+-$2} program
  [[ -d $tools/$from ]] || die "$from is not installed; run make test-full"
  for program in kubeadm kubelet; do ln -sfn "/opt/tools/$from/bin/$program" "$root/root/bin"; done
  [[ ! -e $root/root/bin/systemctl ]] || return 0
  install "$here/systemctl" "$root/root/bin"
  mkdir -p "$root"/{opt/cni,etc/cni/net.d}
  ln -s /opt/tools/cni "$root/opt/cni/bin"
  # Each node has a range of its own, and no route to another's.
  cat >"$root/etc/cni/net.d/lab.conflist" <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.$n.0/24"}}]}
END
  {
    cat "$here/kubeadm.yaml"
    echo ---
    kubelet_config_for_kubeadm
  } >"$root/etc/kubeadm.yaml"
  start_baked "$n"
}

# kubeadm would drop an empty list, and kubelet would then manage the machine's cgroups.
kubelet_config_for_kubeadm() {
  sed -E '/^(readOnlyPort|authentication|authorization|containerRuntimeEndpoint):/d
    s/^(enforceNodeAllocatable:).*/\1 [none]/' "$here/etc/kubelet.yaml"
}

start_baked() {
  [[ -e $state/n$1/root/etc/kubeadm.yaml ]] || return 0
  # kubeadm wants a default route. The bridge forwards nothing.
  (on "$1" sh -ec 'mkdir -p /run/systemd/system; ip route add default via 10.77.0.254')
  start_containerd "$1"
}
