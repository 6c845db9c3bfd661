# shellcheck shell=bash
# For scripts that drive a lab: the demo and the benchmarks.

lab_script=$(realpath "${BASH_SOURCE[0]%/*}/../lab")
# shellcheck disable=SC2034  # the scripts use it
repository=${lab_script%/tests/lab/lab}
export KUBEBOOT_LAB_TOOLS=${KUBEBOOT_LAB_TOOLS:-/var/cache/kubeboot-lab}
CLUSTER=demo.example.com
# With these, etcdctl on a master speaks as the API server does.
CLIENT_TLS=(--cacert /etc/kubernetes/pki/etcd/ca.crt
  --cert /etc/kubernetes/pki/apiserver-etcd-client.crt --key /etc/kubernetes/pki/apiserver-etcd-client.key)

lab() { "$lab_script" "$@"; }

# start_lab PROGRAM...: a lab that goes down when this script ends, however it ends.
start_lab() {
  LAB_DIR=$(mktemp -dt kubeboot-lab-XXXXXX)
  export LAB_DIR
  exec {lifeline}> >(exec setsid "$lab_script" guard)
  # The lab's daemons must not hold the pipe open.
  lab() { "$lab_script" "$@" {lifeline}>&-; }
  trap 'lab down' EXIT
  lab up "$@"
}

# put N PATH: writes standard input to a file on node N.
# shellcheck disable=SC2016  # the node's shell expands these
put() { lab on "$1" sh -c 'mkdir -p "${0%/*}" && cat >"$0"' "$2"; }

# Member a is on node 1, b on node 2, and so on.
MEMBERS=(- a b c d e)
declare -A DEVICE=([main]=/dev/xvdu [events]=/dev/xvdv)

# member_list COUNT: "a,b,c" for 3.
member_list() (IFS=, && echo "${MEMBERS[*]:1:$1}")

# blank_disk: makes one of 1 GiB, and prints its name.
blank_disk() { basename "$(lab disk "disk-$SRANDOM" 1G)" .img; }

# volume_of N KEY COMMAND...: the name of a master's disk or volume, which COMMAND makes if there is none yet.
volume_of() {
  [[ -s $LAB_DIR/volume-$1-$2 ]] || "${@:3}" >"$LAB_DIR/volume-$1-$2"
  cat "$LAB_DIR/volume-$1-$2"
}

common_config() {
  printf '%s\n' 'master: true' "clusterId: $CLUSTER" "nodeName: n$1" "etcdImage: $(<"$KUBEBOOT_LAB_TOOLS/etcd-3.5/image")"
}

# metal_master N COUNT: boots node N, one of COUNT masters, with a config file and two disks, blank the first time.
metal_master() {
  local n=$1 count=$2 key peer
  lab boot "$n"
  {
    printf '%s\n' 'cloud: metal' "$(common_config "$n")" "internalIp: 10.77.0.$n" volumes:
    for key in main events; do
      lab plug "$(volume_of "$n" "$key" blank_disk)" "$n" "${DEVICE[$key]}"
      echo "  - {id: $key, device: ${DEVICE[$key]}, tags: {k8s.io/etcd/$key: \"${MEMBERS[n]}/$(member_list "$count")\"}}"
    done
    ((count == 1)) || echo peers:
    for ((peer = 1; count > 1 && peer <= count; peer++)); do echo "  ${MEMBERS[peer]}: 10.77.0.$peer"; done
  } | put "$n" /etc/kubeboot/config.yaml
  ((count == 1)) || lab on "$n" sh -ec '
    [ -d /share/ca ] || kubeboot pki init /share/ca >/dev/null
    mkdir -p /etc/kubernetes/pki
    cp -a /share/ca /etc/kubernetes/pki/etcd'
}

# aws_master N COUNT: the same as an instance, in a zone of its own. The CA comes from a state store.
# With ATTACHED=1 its volumes are attached already.
aws_master() {
  local n=$1 count=$2 key volume zone="\"zone\": \"${MEMBERS[$1]}\"" owner="\"kubernetes.io/cluster/$CLUSTER\": \"owned\""
  lab cloud-call "{\"op\": \"launch\", \"node\": $n, $zone, \"tags\": {$owner}}" >/dev/null
  lab boot "$n"
  echo nameserver 10.77.0.254 | put "$n" /etc/resolv.conf
  for key in main events; do
    volume=$(volume_of "$n" "$key" lab cloud-call "{\"op\": \"create_volume\", \"disk\": \"$(blank_disk)\", $zone, \"tags\": {$owner,
      \"k8s.io/role/control-plane\": \"1\", \"k8s.io/etcd/$key\": \"${MEMBERS[n]}/$(member_list "$count")\"}}")
    [[ ! ${ATTACHED:-} ]] ||
      lab cloud-call "{\"op\": \"attach\", \"volume\": \"$volume\", \"node\": $n, \"device\": \"${DEVICE[$key]}\"}" >/dev/null
  done
  printf '%s\n' 'cloud: aws' "$(common_config "$n")" | put "$n" /etc/kubeboot/config.yaml
  ((count == 1)) || {
    lab cloud-call '{"op": "s3", "method": "PUT", "path": "/state"}' >/dev/null
    configure "$n" 'stateStore: s3://state/demo'
  }
}

# metal_lose N, aws_lose N: the node is gone. Its disks wait for the next node of that number.
metal_lose() { lab destroy "$1"; }

aws_lose() { lab cloud-call "{\"op\": \"terminate\", \"node\": $1}" >/dev/null; }

# metal_destroy N, aws_destroy N: the node is gone, and its disks with it.
metal_destroy() {
  metal_lose "$1"
  rm "$LAB_DIR/volume-$1-"*
}

aws_destroy() {
  local file
  aws_lose "$1"
  for file in "$LAB_DIR/volume-$1-"*; do
    lab cloud-call "{\"op\": \"delete_volume\", \"volume\": \"$(<"$file")\"}" >/dev/null
    rm "$file"
  done
}

# join_api N: credentials for the agent and the kubelet of node N, for the API server on node 1, and that kubelet.
join_api() {
  lab kubeconfig agent 1 | put "$1" /etc/kubernetes/admin.conf
  lab kubeconfig "kubelet-$1" 1 | put "$1" /etc/kubernetes/kubelet.conf
  lab kubelet "$1" --kubeconfig /etc/kubernetes/kubelet.conf
}

# with_control_plane N: node N gets kubeadm, and its agent is to drive that.
with_control_plane() {
  lab bake "$1"
  configure "$1" 'controlPlane: {kubeadmConfig: /etc/kubeadm.yaml}'
}

# await_ready N...: until these Nodes are Ready, as the first one's API server has it.
# shellcheck disable=SC2016  # the node's shell expands these
await_ready() {
  lab on "$1" timeout 300 bash -c '
    for n; do
      until : </dev/tcp/127.0.0.1/6443 &&
        kubectl --kubeconfig /etc/kubernetes/super-admin.conf wait --timeout 20s --for create "node/n$n" &&
        kubectl --kubeconfig /etc/kubernetes/super-admin.conf wait --timeout 20s --for condition=Ready "node/n$n"; do sleep 0.2; done
    done &>/dev/null' bash "$@" || { lab on "$1" kubeboot status >&2 && false; }
}

# start_writer N...: a client on node 1 that writes to the API server of each of these nodes.
# shellcheck disable=SC2016  # the node's shell expands these
start_writer() {
  cp "${lab_script%/*}/api_writer.py" "$LAB_DIR/share"
  lab on 1 bash -ec 'mkdir -p /root/writer; cd /root/writer
    setsid python3 -B /share/api_writer.py "${@/#/10.77.0.}" </dev/null &>result & echo $! >pid' bash "$@"
}

# stop_writer: prints what that client saw.
# shellcheck disable=SC2016  # the node's shell expands these
stop_writer() {
  lab on 1 bash -ec 'cd /root/writer; kill "$(<pid)"; while kill -0 "$(<pid)" 2>/dev/null; do sleep 0.1; done; cat result'
}

# configure N LINE...: adds to node N's config file.
configure() { printf '%s\n' "${@:2}" | lab on "$1" tee -a /etc/kubeboot/config.yaml >/dev/null; }

# start_agent N: in the background, logging to /var/log/kubeboot.log.
start_agent() { lab on "$1" sh -c 'setsid kubeboot run </dev/null >>/var/log/kubeboot.log 2>&1 &'; }

# await_voter N: until both of node N's members answer a linearizable read, which a learner refuses.
# shellcheck disable=SC2016  # the node's shell expands these
await_voter() {
  lab on "$1" timeout 120 bash -c '
    for port in 4001 4002; do
      until : </dev/tcp/127.0.0.1/$port && etcdctl --endpoints https://127.0.0.1:$port "$@" get health; do sleep 0.1; done
    done &>/dev/null' bash "${CLIENT_TLS[@]}" && return
  echo "the members on node $1 do not serve" >&2
  lab on "$1" cat /var/log/kubeboot.log >&2
  return 1
}

# await_convergence N: until the plan of node N is empty.
await_convergence() {
  lab on "$1" timeout 120 sh -c 'until kubeboot plan >/dev/null 2>&1; do sleep 1; done' || lab on "$1" kubeboot plan >&2
}
