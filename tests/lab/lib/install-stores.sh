# shellcheck shell=bash disable=SC2154  # ../install sets $tools, $here and $scratch
# The servers that stand in for the clouds' object stores.

store_servers() { :; }
