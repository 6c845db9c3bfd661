# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# Object stores.

# await_store NAME CURL-ARGUMENT...: until the server that was just started, with its log in NAME.log, answers.
await_store() {
  until outside curl -so /dev/null "${@:2}"; do
    kill -0 $! 2>/dev/null || die "$1 did not start: $(<"$state/$1.log")"
    sleep 0.1
  done
}

# It checks signatures, which the simulated S3 does not.
minio() {
  local address=10.77.0.254:9000 secret=lab-secret
  outside env HOME="$state" MINIO_UPDATE=off MINIO_BROWSER=off MINIO_ROOT_USER=lab MINIO_ROOT_PASSWORD=$secret \
    setsid "$tools/minio/bin/minio" server --quiet --address $address "$state/minio" </dev/null &>"$state/minio.log" &
  await_store minio -f http://$address/minio/health/cluster
  set_variables S3_ENDPOINT=http://$address S3_ACCESS_KEY_ID=lab S3_SECRET_ACCESS_KEY=$secret
}

# It checks a token's audience, issuer and dates. Its account is devstoreaccount1.
azurite() {
  local url=https://10.77.0.254:10000/devstoreaccount1
  server_certificate
  outside setsid "$tools/node/bin/node" "$tools/azurite/node_modules/.bin/azurite-blob" --blobHost 10.77.0.254 \
    --oauth basic --cert "$state/server.crt" --key "$state/server.key" --inMemoryPersistence --disableTelemetry \
    </dev/null &>"$state/azurite.log" &
  await_store azurite --cacert "$state/share/lab-ca.crt" $url
  set_variables AZURE_STORAGE_ENDPOINT=$url
}

# ../stores/gcs.py names its buckets.
gcs() {
  local url=https://10.77.0.254:4443 python=("$tools/venv/bin/python" -B)
  server_certificate
  outside env PYTHONPATH="$tools/gcs" STORAGE_BASE="$state" \
    setsid "${python[@]}" -m gcp_storage_emulator start --host 127.0.0.1 --port 9023 --in-memory --quiet \
    </dev/null &>"$state/gcs-emulator.log" &
  await_store gcs-emulator http://127.0.0.1:9023
  outside env LAB_DIR="$state" KUBEBOOT_LAB_TOOLS="$tools" PYTHONPATH="$here" \
    setsid "${python[@]}" -m stores.gcs </dev/null &>"$state/gcs.log" &
  await_store gcs --cacert "$state/share/lab-ca.crt" $url
  set_variables GCS_ENDPOINT=$url
}
