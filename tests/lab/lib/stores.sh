# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# Object stores.

# It checks signatures, which the simulated S3 does not.
minio() {
  local address=10.77.0.254:9000 secret=lab-secret
  outside env HOME="$state" MINIO_UPDATE=off MINIO_BROWSER=off MINIO_ROOT_USER=lab MINIO_ROOT_PASSWORD=$secret \
    setsid "$tools/minio/bin/minio" server --quiet --address $address "$state/minio" </dev/null &>"$state/minio.log" &
  until outside curl -fs http://$address/minio/health/cluster; do
    kill -0 $! 2>/dev/null || die "MinIO did not start: $(<"$state/minio.log")"
    sleep 0.1
  done
  set_variables S3_ENDPOINT=http://$address S3_ACCESS_KEY_ID=lab S3_SECRET_ACCESS_KEY=$secret
}
