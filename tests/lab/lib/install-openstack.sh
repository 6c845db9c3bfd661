# shellcheck shell=bash disable=SC2154  # ../install sets $tools, $here and $scratch
# Debian's Keystone, Swift and Cinder.

openstack_servers() { :; }
