# Every target first installs what it lacks: see SETUP.md.

IMMURE_TEST_TOOLROOT ?= /var/tmp/immure-test-toolroot-$(shell id -u)
export IMMURE_TEST_TOOLROOT

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
DEBUG := $(TARGET)/debug/immure
RELEASE := $(TARGET)/release/immure
WITH_TOOLS := IMMURE_TOOLROOT='$(IMMURE_TEST_TOOLROOT)'

.PHONY: build test lint test-tools release-tools

build:
	scripts/setup build
	cargo build --release --locked

test: test-tools
	cargo test --locked --no-fail-fast

lint:
	scripts/setup lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	git grep -l -E '^#!(/bin/|/usr/bin/env )(ba)?sh' -- ':!*.rs' ':!*.md' | xargs shellcheck

test-tools:
	scripts/setup test
	cargo build --locked
	$(WITH_TOOLS) scripts/toolroot '$(DEBUG)' crun podman conmon bwrap runsc

release-tools: build
	$(WITH_TOOLS) scripts/toolroot '$(RELEASE)' crun podman conmon
