# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# containerd, kubelet and the control plane's programs, on a node.

start_containerd() {
  local store=$state/n$1/root/var/lib/containerd database
  ! (on "$1" test -S /run/containerd/containerd.sock) || return 0
  if [[ ! -e $store && -d $tools/containerd ]]; then
    # Layers never change, so they can be shared. The databases that index them do.
    cp -al "$tools/containerd" "$store" 2>/dev/null || { rm -rf "$store" && cp -a "$tools/containerd" "$store"; }
    for database in "$tools"/containerd/*/*.db; do
      cp --remove-destination "$database" "$store/${database#"$tools/containerd/"}"
    done
  fi
  daemon "$1" containerd containerd -c /etc/containerd.toml
  (on "$1" timeout 60 sh -c 'until [ -S /run/containerd/containerd.sock ]; do sleep 0.02; done')
}

# Like the official etcd image, it has no shell and keeps its programs in /usr/local/bin.
image() {
  local archive=image-$BASHPID.tar
  /usr/bin/python3 "$here/make_image.py" "$2" "$state/share/$archive" "${@:3}"
  start_containerd "$1"
  (on "$1" ctr -n k8s.io images import "/share/$archive" >/dev/null)
  rm "$state/share/$archive"
}

kubelet() {
  start_containerd "$1"
  daemon "$1" kubelet kubelet --config /etc/kubelet.yaml -v2 --node-ip "10.77.0.$1" "${@:2}"
}

# The API server's keys and users, in /share/kube. A user's token is its name.
credentials() (
  local n new_key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30) names=IP:127.0.0.1,DNS:localhost
  mkdir -p "$state/share/kube"
  cd "$state/share/kube" || exit
  exec 9>lock
  flock 9
  [[ ! -e tokens.csv ]] || exit 0
  for n in {1..20}; do names+=,IP:10.77.0.$n; done
  {
    openssl req -x509 "${new_key[@]}" -subj /CN=lab-kubernetes -keyout ca.key -out ca.crt
    openssl req -x509 "${new_key[@]}" -subj /CN=kube-apiserver -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
      -addext basicConstraints=CA:FALSE -addext "subjectAltName=$names"
    openssl pkey -in server.key -pubout -out server.pub
  } 2>openssl.log
  {
    printf '%s\n' admin,admin,admin,system:masters agent,agent,agent,system:masters \
      reader,reader,reader limited,limited,limited scheduler,system:kube-scheduler,scheduler
    for n in {1..20}; do echo "kubelet-$n,system:node:n$n,n$n,system:nodes"; done
  } >tokens.csv
)

kubeconfig() {
  credentials
  cat <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: $1}}]
users: [{name: $1, user: {token: $1}}]
clusters:
  - name: lab
    cluster:
      server: https://10.77.0.$2:6443
      certificate-authority-data: $(base64 -w0 "$state/share/kube/ca.crt")
END
}

api-server() {
  local n=$1 keys=/share/kube pki=/etc/kubernetes/pki storage
  if [[ ${2:-} == standalone ]]; then
    daemon "$n" standalone-etcd etcd --data-dir /run/standalone-etcd --unsafe-no-fsync --log-level warn \
      --heartbeat-interval 10 --election-timeout 100 --listen-peer-urls http://127.0.0.1:12380
    storage=(--etcd-servers http://127.0.0.1:2379)
  else
    storage=(--etcd-servers https://127.0.0.1:4001 --etcd-servers-overrides '/events#https://127.0.0.1:4002'
      --etcd-cafile "$pki/etcd/ca.crt"
      --etcd-certfile "$pki/apiserver-etcd-client.crt" --etcd-keyfile "$pki/apiserver-etcd-client.key")
  fi
  kubeconfig admin "$n" >"$state/n$n/root/root/lab-admin.conf"
  # No controller manager runs, so nothing would make service accounts or lift the not-ready taint.
  daemon "$n" kube-apiserver env GOGC=400 kube-apiserver "${storage[@]}" \
    --advertise-address "10.77.0.$n" --service-cluster-ip-range 100.64.0.0/13 \
    --tls-cert-file $keys/server.crt --tls-private-key-file $keys/server.key \
    --service-account-key-file $keys/server.pub --service-account-signing-key-file $keys/server.key \
    --service-account-issuer https://lab.invalid --token-auth-file $keys/tokens.csv \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --disable-admission-plugins ServiceAccount,TaintNodesByCondition \
    --allow-privileged --enable-aggregator-routing \
    --audit-policy-file /etc/audit-policy.yaml --audit-log-path /var/log/audit.jsonl
  # shellcheck disable=SC2016  # the node's shell expands these
  (on "$n" timeout 180 sh -ec '
    ask() { curl -fsm 5 -o /dev/null --cacert /share/kube/ca.crt -H "Authorization: Bearer admin" "https://127.0.0.1:6443$1"; }
    until ask /readyz && ask /api/v1/namespaces/default; do sleep 0.25; pgrep -x kube-apiserver >/dev/null; done
    kubectl --kubeconfig /root/lab-admin.conf apply --server-side --validate=false -f /etc/reader.yaml >/dev/null') ||
    die "the API server on node $n is not ready: $(tail -n 20 "$state/n$n/root/var/log/kube-apiserver.log")"
}

scheduler() {
  kubeconfig scheduler "$1" >"$state/n$1/root/etc/scheduler.conf"
  daemon "$1" kube-scheduler kube-scheduler --kubeconfig /etc/scheduler.conf --leader-elect=false --secure-port 0
}

# The nodes have no network plugin, and the controller of their lifecycle would taint them for that.
controller-manager() {
  daemon "$1" kube-controller-manager /opt/tools/kubernetes/bin/kube-controller-manager --kubeconfig /root/lab-admin.conf \
    --leader-elect=false --secure-port 0 --service-account-private-key-file /share/kube/server.key --controllers '*,-node-lifecycle-controller'
}
