# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# BIND, as the primary of one empty zone. It takes updates that are signed with /share/tsig.key.

name-server() {
  local n=$1 zone=$2 home=$state/n$1/root/var/lib/bind
  if [[ ! -d $home ]]; then
    mkdir "$home"
    printf 'key "lab" {\n\talgorithm hmac-sha256;\n\tsecret "%s";\n};\n' "$(openssl rand -base64 32)" >"$state/share/tsig.key"
    printf '%s\n' '@ 60 SOA ns hostmaster 1 60 60 60 1' '@ 60 NS ns' "ns 60 A 10.77.0.$n" >"$home/zone"
    cat >"$home/named.conf" <<END
include "/share/tsig.key";
options { directory "/var/lib/bind"; recursion no; dnssec-validation no; notify no; querylog yes; };
controls {};
zone "$zone" { type primary; file "zone"; update-policy { grant lab zonesub ANY; }; };
END
  fi
  daemon "$n" named named -g -n1 -c /var/lib/bind/named.conf
  await "BIND on node $n" serves_zone "$n" "$zone"
}

serves_zone() { [[ $(on "$1" dig +short +tries=1 +time=1 "@10.77.0.$1" "ns.$2") == "10.77.0.$1" ]]; }
