# shellcheck shell=bash disable=SC2154  # ../lab sets $state, $tools, $here and $self
# Debian's Keystone, Swift and Cinder.
