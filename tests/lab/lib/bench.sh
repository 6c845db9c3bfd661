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

# start_lab_on metal|aws
start_lab_on() {
  start_lab "$program"
  [[ $1 == metal ]] || lab cloud
}

# start_kubelets N...: returns once each has started, and watches its manifest directory.
start_kubelets() {
  local n
  for n; do lab kubelet "$n"; done
  for n; do lab on "$n" timeout 60 sh -c 'until grep -q "Starting kubelet main sync loop" /var/log/kubelet.log; do sleep 0.2; done'; done
  sleep 2
}

# summarise LABEL MILLISECONDS...
summarise() {
  local sorted
  mapfile -t sorted < <(printf '%s\n' "${@:2}" | sort -n)
  printf '  %-26s median %5d ms, from %d to %d, %d runs\n' "$1" "${sorted[($# - 1) / 2]}" "${sorted[0]}" "${sorted[-1]}" $(($# - 1))
}
