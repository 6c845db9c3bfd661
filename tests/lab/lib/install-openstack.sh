# shellcheck shell=bash disable=SC2154  # ../install sets $tools, $here and $scratch
# Debian's Keystone, Swift and Cinder.

openstack_servers() {
  unpack_openstack
  prepare_openstack
}

# Prints these packages, and those of their dependencies that this machine lacks.
with_dependencies() {
  printf '%s\n' "$@"
  apt-get -s install --no-install-recommends "$@" | awk '$1 == "Inst" { print $2 }'
}

unpack_openstack() {
  local from=$scratch/openstack packages
  [[ -d $tools/openstack ]] && return
  say "unpacking Keystone, Swift and Cinder"
  apt_update
  # Their scripts would want systemd, sudo and iSCSI. Nothing that the lab runs does.
  packages=$(with_dependencies python3-keystone python3-swift python3-cinder cinder-common |
    grep -E '^(python3?-|lib|(cinder|pycadf)-common$)' | grep -vE 'systemd|udev' | sort -u)
  # shellcheck disable=SC2086  # one word for each package
  unpack "$from" $packages
  rm "$from"/*.deb
  cat >"$from/python" <<'END'
#!/bin/sh
usr=${0%/*}/usr
export LD_LIBRARY_PATH="$usr/lib/$(uname -m)-linux-gnu" PYTHONPATH="$usr/lib/python3/dist-packages:$PYTHONPATH"
exec /usr/bin/python3 -s -X "pycache_prefix=${0%/*}/bytecode" "$@"
END
  chmod +x "$from/python"
  mv "$from" "$tools/openstack"
}

# Makes the directory that each lab copies: the settings, the databases, the keys and the rings.
prepare_openstack() {
  local root=$tools/openstack staged=$scratch/prepared sources
  sources=$(cat "$here"/real_openstack/{accounts.py,rings.py,etc/*} "${BASH_SOURCE[0]}" | sha256sum)
  grep -qsxF "$sources" "$root/prepared/sources" && return
  say "making OpenStack's databases"
  cp -r "$here/real_openstack/etc" "$staged"
  cp "$root/usr/share/cinder-common/api-paste.ini" "$staged/cinder-paste.ini"
  cp "$root/etc/cinder/resource_filters.json" "$staged"
  mkdir -p "$staged"/{keys,locks,devices/disk}
  chmod 700 "$staged/keys"
  (cd "$staged" && fill_openstack)
  echo "$sources" >"$staged/sources"
  rm -rf --one-file-system "$root/prepared"
  mv "$staged" "$root/prepared"
}

# Runs Python with OpenStack's packages and no network. It speaks only if it fails.
openstack_python() {
  unshare --net env -i PATH=/usr/bin:/bin HOME="$PWD" PYTHONPATH="$here" "$tools/openstack/python" "$@" \
    &>"$scratch/openstack.log" || { tail -n 30 "$scratch/openstack.log" >&2 && false; }
}

fill_openstack() {
  local bin=$tools/openstack/usr/bin url=https://10.77.0.254:5000/v3
  local keystone=(openstack_python "$bin/keystone-manage" --config-file keystone.conf)
  "${keystone[@]}" db_sync
  "${keystone[@]}" fernet_setup --keystone-user root --keystone-group root
  "${keystone[@]}" bootstrap --bootstrap-password admin-password --bootstrap-region-id lab \
    --bootstrap-public-url $url --bootstrap-internal-url $url
  openstack_python -m real_openstack.accounts
  openstack_python "$bin/cinder-manage" --config-file cinder.conf db sync
  openstack_python -m real_openstack.rings
}
