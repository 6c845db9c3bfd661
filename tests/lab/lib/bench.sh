# shellcheck shell=bash
# For the benchmarks. Each takes the agent's program as its argument.

# shellcheck source-path=SCRIPTDIR
source "${BASH_SOURCE[0]%/*}/script.sh"
shopt -s inherit_errexit
program=${1:?name the kubeboot program}
RUNS=${RUNS:-5}
# shellcheck disable=SC2034  # the benchmarks use it
PLATFORMS=${PLATFORMS:-metal aws}

title() { echo "$1 ($program, $(nproc) cores, load $(cut -d' ' -f1 /proc/loadavg))"; }

now_ms() { echo $((${EPOCHREALTIME//[.,]/} / 1000)); }

# start_lab_on metal|CLOUD
start_lab_on() {
  start_lab "$program"
  [[ $1 == metal ]] || lab cloud "$1"
}

# start_kubelets N...: returns once each has started, and watches its manifest directory.
start_kubelets() {
  local n
  for n; do lab kubelet "$n"; done
  for n; do lab on "$n" timeout 60 sh -c 'until grep -q "Starting kubelet main sync loop" /var/log/kubelet.log; do sleep 0.2; done'; done
  sleep 2
}

median() { printf '%s\n' "$@" | sort -n | sed -n "$((($# + 1) / 2))p"; }

# summarise LABEL MILLISECONDS...
summarise() {
  local sorted
  mapfile -t sorted < <(printf '%s\n' "${@:2}" | sort -n)
  printf '  %-26s median %5d ms, from %d to %d, %d runs\n' "$1" "$(median "${@:2}")" "${sorted[0]}" "${sorted[-1]}" $(($# - 1))
}

# The first master's agent: milliseconds of CPU, its tools' included; KiB resident, now and at the peak; bytes written.
# shellcheck disable=SC2016  # the node's shell expands these
agent_usage() {
  lab on 1 sh -ec 'cd /proc/$(pgrep -xo kubeboot)
    echo $(awk -v tick=$(getconf CLK_TCK) "{ print (\$14 + \$15 + \$16 + \$17) * 1000 / tick }" stat) \
      $(awk "/^VmRSS/ { now = \$2 } /^VmHWM/ { peak = \$2 } END { print now, peak }" status) $(awk "/^write_bytes/ { print \$2 }" io)'
}

mebibytes() { awk -v kibibytes="$1" 'BEGIN { printf "%.1f MiB", kibibytes / 1024 }'; }

# One line for each call to the cloud so far, and for each of the agent's requests to the API server.
cloud_calls() {
  [[ ! -S $LAB_DIR/cloud.sock ]] || lab cloud-call '{"op": "calls"}' | python3 -c 'import json, sys
for call in json.load(sys.stdin): print(call["action"])'
}

api_requests() {
  lab on 1 python3 -c 'import json
for event in map(json.loads, open("/var/log/audit.jsonl")):
    if event["stage"] == ("ResponseStarted" if event["verb"] == "watch" else "ResponseComplete"):
        print(event["verb"], event.get("objectRef", {}).get("resource", "discovery"))'
}

# tally SKIPPED: how many lines follow the first SKIPPED, and how many of each.
tally() {
  tail -n "+$(($1 + 1))" | sort | uniq -c | sort -rn |
    awk '{ total += $1; $1 = $1; parts = parts (NR > 1 ? ", " : ": ") $0 } END { print total + 0 parts }'
}

# kops_labels CLOUD KEY: sets $instance and $volume to those of the only master and of its volume for KEY, as key=value words.
kops_labels() {
  local dashed=${CLUSTER//./-}
  case $1 in
    gce)
      instance="cluster-name=$CLUSTER k8s-io-cluster-name=$dashed k8s-io-role-master=master"
      volume="k8s-io-cluster-name=$dashed k8s-io-role-master=master k8s-io-etcd-$2=a-2fa"
      ;;
    hetzner)
      instance="kops.k8s.io/cluster=$CLUSTER kops.k8s.io/instance-group=control-plane-a"
      volume="$instance kops.k8s.io/volume-role=$2"
      ;;
    openstack)
      instance="KubernetesCluster=$CLUSTER"
      volume="$instance k8s.io/role/control-plane=1 k8s.io/etcd/$2=a/a"
      ;;
    azure)
      instance="KubernetesCluster=$CLUSTER k8s.io_role_control-plane=1"
      volume="$instance kubernetes.io_cluster_$CLUSTER=owned k8s.io_etcd_$2=a/a"
      ;;
    digitalocean)
      instance="KubernetesCluster=$dashed KubernetesCluster-Master=$dashed k8s-index=a"
      volume="KubernetesCluster=$dashed k8s-index=a etcdCluster-$2=a"
      ;;
  esac
}

as_json() { sed -E 's/([^ =]+)=([^ ]+)/"\1":"\2"/g; s/ /,/g; s/.*/{&}/' <<<"$1"; }

# other_cloud_master CLOUD: boots node 1 as the only master, on a cloud other than AWS.
other_cloud_master() {
  local key name instance volume
  for key in main events; do
    kops_labels "$1" $key
    name=a.etcd-$key.$CLUSTER
    [[ $1 != gce && $1 != digitalocean ]] || name=${name//./-}
    lab cloud-call "{\"op\": \"create_volume\", \"disk\": \"$(blank_disk)\", \"name\": \"$name\", \"tags\": $(as_json "$volume")}" >/dev/null
  done
  lab cloud-call "{\"op\": \"launch\", \"node\": 1, \"tags\": $(as_json "$instance")}" >/dev/null
  lab boot 1
  printf '%s\n' "cloud: $1" "$(common_config 1)" | put 1 /etc/kubeboot/config.yaml
  [[ $1 == openstack || $1 == azure ]] || configure 1 'etcdMembers: [a]'
}

# backup_store metal|CLOUD: starts the cloud's own kind of store, and prints a URL in it. Swift is too slow to set up.
# shellcheck disable=SC2016  # the node's shell expands these
backup_store() {
  case $1 in
    gce) lab gcs && echo gs://plain/demo ;;
    azure)
      lab azurite
      lab on 1 sh -ec 'url="$CLOUD_METADATA_ENDPOINT/metadata/identity/oauth2/token?api-version=2018-02-01"
        token=$(curl -fsS -H "Metadata: true" "$url&resource=https://storage.azure.com" | cut -d\" -f4)
        curl -fsS -X PUT -H "Authorization: Bearer $token" "$AZURE_STORAGE_ENDPOINT/backups?restype=container"'
      echo azureblob://devstoreaccount1/backups/demo
      ;;
    hetzner | digitalocean)
      lab minio
      lab on 1 sh -ec 'AWS_ACCESS_KEY_ID=$S3_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY=$S3_SECRET_ACCESS_KEY \
        aws --region us-east-1 --endpoint-url "$S3_ENDPOINT" s3 mb s3://backups' >/dev/null
      if [[ $1 == hetzner ]]; then echo hos://backups/demo; else echo do://backups/demo; fi
      ;;
    *) echo file:///share/backups ;;
  esac
}

# full_master metal|CLOUD: node 1 as a whole control plane, with backups and kops' `minimal` channel. Its agent is not started.
full_master() {
  local store
  cp -rL "${KUBEBOOT_KOPS_CHANNELS:?set it as docs/channels-performance.md says}/minimal" "$LAB_DIR/share"
  if [[ $1 == metal || $1 == aws ]]; then "$1_master" 1 1; else other_cloud_master "$1"; fi
  configure 1 'channels: [/share/minimal/bootstrap-channel.yaml]'
  if [[ $1 == aws ]]; then
    # shellcheck disable=SC2034  # the benchmarks use it
    zone=$(lab cloud-call '{"op": "create_zone", "name": "example.com", "private": true}')
    lab cloud-call '{"op": "s3", "method": "PUT", "path": "/backups"}' >/dev/null
    configure 1 'dns: aws-route53' 'etcdBackupStore: s3://backups/demo'
  else
    store=$(backup_store "$1")
    configure 1 "etcdBackupStore: $store"
  fi
  join_api 1
}

await_status() { lab on 1 kubeboot status --wait >/dev/null || lab on 1 kubeboot status >&2; }

# stop_agent N: also deletes its log.
# shellcheck disable=SC2016  # the node's shell expands it
stop_agent() {
  lab on "$1" sh -ec 'agent=$(pgrep -xo kubeboot); kill $agent; while kill -0 $agent 2>/dev/null; do sleep 0.1; done; rm /var/log/kubeboot.log'
}
