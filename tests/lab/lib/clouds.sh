# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# The simulated clouds.

cloud() {
  outside env LAB_DIR="$state" KUBEBOOT_LAB_TOOLS="$tools" PYTHONPATH="$here" \
    setsid "$tools/venv/bin/python" -B -m cloud </dev/null &>"$state/cloud.log" &
  until [[ -S $state/cloud.sock ]]; do
    kill -0 $! 2>/dev/null || die "the cloud did not start: $(<"$state/cloud.log")"
    sleep 0.05
  done
  set_variables AWS_EC2_METADATA_DISABLED=false AWS_EC2_METADATA_SERVICE_ENDPOINT=http://10.77.0.254:8169 \
    AWS_ENDPOINT_URL=http://10.77.0.254:4566
}

cloud-call() { /usr/bin/python3 "$here/cloud_call.py" "$state/cloud.sock" "$1"; }
