# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# The simulated clouds.

cloud() {
  local name=${1:-aws} module=(cloud)
  cloud_variables "$name"
  if [[ $name != aws ]]; then
    module=(clouds "$name")
    server_certificate
  fi
  outside env LAB_DIR="$state" KUBEBOOT_LAB_TOOLS="$tools" PYTHONPATH="$here" \
    setsid "$tools/venv/bin/python" -B -m "${module[@]}" </dev/null &>"$state/cloud.log" &
  until [[ -S $state/cloud.sock ]]; do
    kill -0 $! 2>/dev/null || die "the cloud did not start: $(<"$state/cloud.log")"
    sleep 0.05
  done
}

# The cloud reads the same variables, to learn which secrets to accept.
cloud_variables() {
  local api=https://10.77.0.254:7443 secret=fake$SRANDOM$SRANDOM
  case $1 in
    aws)
      set_variables AWS_EC2_METADATA_DISABLED=false AWS_EC2_METADATA_SERVICE_ENDPOINT=http://10.77.0.254:8169 \
        AWS_ENDPOINT_URL=http://10.77.0.254:4566
      ;;
    gce) set_variables GCE_COMPUTE_ENDPOINT=$api/compute/v1 ;;
    azure) set_variables AZURE_RESOURCE_MANAGER_ENDPOINT=$api ;;
    hetzner) set_variables HCLOUD_ENDPOINT=$api/v1 "HCLOUD_TOKEN=$secret" ;;
    digitalocean) set_variables DIGITALOCEAN_API_URL=$api "DIGITALOCEAN_ACCESS_TOKEN=$secret" ;;
    openstack)
      set_variables OS_AUTH_URL=$api/identity/v3 OS_REGION_NAME=lab OS_USERNAME=kops "OS_PASSWORD=$secret" \
        OS_PROJECT_NAME=lab OS_DOMAIN_NAME=Default
      ;;
    *) die "there is no cloud $1" ;;
  esac
}

cloud-call() { /usr/bin/python3 "$here/cloud_call.py" "$state/cloud.sock" "$1"; }
