# The lab needs root. Everything else, the build included, runs as you.
export KUBEBOOT_LAB_TOOLS ?= /var/cache/kubeboot-lab
export CARGO_TARGET_DIR ?= $(CURDIR)/target

SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=KUBEBOOT_LAB_TOOLS,KUBEBOOT_KOPS_CHANNELS,RUST_BACKTRACE)
AS_ROOT := $(if $(SUDO),--config 'target."cfg(all())".runner = "$(SUDO)"')
PROFILE := $(if $(RELEASE),release,debug)
PROGRAMS := $(CARGO_TARGET_DIR)/$(PROFILE)/kubeboot
VENV := $(KUBEBOOT_LAB_TOOLS)/venv/bin
SCRIPTS := $(shell grep -rlE '^(.!/bin/(ba)?sh|. shellcheck shell)' .ci tests $(wildcard packaging))

.PHONY: build setup test lint

build: setup
	cargo build --locked $(if $(RELEASE),--release)

setup:
	$(SUDO) env PATH="$(PATH):/usr/sbin:/sbin" tests/lab/install

# `make test ONLY=volumes` runs the tests whose names hold that text.
test: build
	cargo test --locked $(if $(RELEASE),--release) $(AS_ROOT) --no-fail-fast $(ONLY)

lint: setup
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo check --locked --no-default-features
	shellcheck --external-sources $(SCRIPTS)
	cd tests/lab && $(VENV)/ruff format --check . && $(VENV)/ruff check .
	cd tests/lab && $(VENV)/mypy --cache-dir $(CARGO_TARGET_DIR)/mypy .
