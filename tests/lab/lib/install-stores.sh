# shellcheck shell=bash disable=SC2154  # ../install sets $tools, $here and $scratch
# The servers that stand in for the clouds' object stores.

AZURITE=3.37.0
GCS_EMULATOR=(gcp-storage-emulator==2026.7.19 google-crc32c==1.9.1)
# Azurite needs a later one than Debian has.
NODE=22.22.3

store_servers() {
  node_js
  azurite
  gcs_emulator
}

node_js() {
  local url=https://nodejs.org/dist/v$NODE name
  [[ -x $tools/node/bin/node ]] && return
  from_conda_forge node "nodejs=$NODE" && return
  say "downloading Node.js $NODE"
  name=node-v$NODE-linux-$(dpkg --print-architecture | sed s/amd64/x64/)
  download "$url/$name.tar.gz" "$scratch/$name.tar.gz" "$(listed_checksum "$url/SHASUMS256.txt" "$name.tar.gz")"
  tar -xzf "$scratch/$name.tar.gz" -C "$scratch"
  mv -T "$scratch/$name" "$tools/node"
}

azurite() {
  grep -qsxF "$AZURITE" "$tools/azurite/version" && return
  say "installing Azurite $AZURITE"
  PATH=$tools/node/bin:$PATH npm install --prefix "$scratch/azurite" --loglevel error --ignore-scripts \
    --no-audit --no-fund --no-package-lock --no-update-notifier "azurite@$AZURITE" >/dev/null
  echo "$AZURITE" >"$scratch/azurite/version"
  rm -rf --one-file-system "$tools/azurite"
  mv "$scratch/azurite" "$tools"
}

gcs_emulator() {
  grep -qsxF "${GCS_EMULATOR[*]}" "$tools/gcs/version" && return
  say "installing the emulator of Google's storage"
  "$tools/venv/bin/pip" install -q --disable-pip-version-check --target "$scratch/gcs" "${GCS_EMULATOR[@]}"
  echo "${GCS_EMULATOR[*]}" >"$scratch/gcs/version"
  rm -rf --one-file-system "$tools/gcs"
  mv "$scratch/gcs" "$tools"
}
