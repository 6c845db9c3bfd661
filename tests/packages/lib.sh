# shellcheck shell=bash
# For the slow checks of what is shipped. Each script stops at its first failure, and prints the node's logs.

# shellcheck source-path=SCRIPTDIR
source "${BASH_SOURCE[0]%/*}/../lab/lib/script.sh"
shopt -s inherit_errexit

# Replaced by a script whose commands run somewhere else.
inside() { lab on 1 "$@"; }
logs() { lab on 1 sh -c 'tail -n 15 /var/log/*.log /var/log/pods/*/*/*.log'; }

# check CLAIM SCRIPT: the bash script must succeed.
check() {
  local output
  if output=$(inside timeout 300 bash -exo pipefail -c "$2" 2>&1); then
    echo "ok: $1"
  else
    printf '%s\n' "$(logs 2>&1)" "FAILED: $1" "$(tail -n 40 <<<"$output")" >&2
    return 1
  fi
}

# The start of a script that calls etcdctl.
# shellcheck disable=SC2034  # the scripts use it
ETCDCTL="etcdctl --endpoints https://127.0.0.1:4001 ${CLIENT_TLS[*]}"
