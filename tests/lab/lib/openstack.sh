# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# Debian's Keystone, Swift and Cinder. Cinder comes with a simulated Nova.

openstack() {
  local -A ports=([keystone]=5000 [swift]=8080 [cinder]=8776 [nova]=8774) pids=()
  local service services=(keystone "$@")
  [[ -d $tools/openstack/prepared ]] || die "OpenStack is not installed; run tests/lab/install full"
  [[ " $* " != *" cinder "* ]] || services+=(nova)
  server_certificate
  cp -aT "$tools/openstack/prepared" "$state/openstack"
  for service in "${services[@]}"; do
    [[ ${ports[$service]:-} ]] || die "there is no service $service"
    outside env -C "$state/openstack" HOME="$state" LAB_DIR="$state" KUBEBOOT_LAB_TOOLS="$tools" PYTHONPATH="$here" \
      SSL_CERT_FILE="$state/share/lab-ca.crt" \
      setsid "$tools/openstack/python" -m "real_openstack.$service" </dev/null &>"$state/$service.log" &
    pids[$service]=$!
  done
  for service in "${services[@]}"; do
    until outside curl -so /dev/null --cacert "$state/share/lab-ca.crt" "https://10.77.0.254:${ports[$service]}"; do
      kill -0 "${pids[$service]}" 2>/dev/null || die "$service did not start: $(<"$state/$service.log")"
      sleep 0.3
    done
  done
  set_variables OS_AUTH_URL=https://10.77.0.254:5000/v3 OS_REGION_NAME=lab OS_DOMAIN_NAME=Default \
    OS_PROJECT_NAME=kops OS_USERNAME=kops OS_PASSWORD=kops-password
}
