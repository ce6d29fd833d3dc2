# Every target first installs what it lacks: see SETUP.md.

IMMURE_TEST_TOOLROOT ?= /var/tmp/immure-test-toolroot-$(shell id -u)
export IMMURE_TEST_TOOLROOT

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
DEBUG := $(TARGET)/debug/immure
RELEASE := $(TARGET)/release/immure
WITH_TOOLS := IMMURE_TOOLROOT='$(IMMURE_TEST_TOOLROOT)'

.PHONY: build test test-agents test-guest oci-worker-proof lint test-tools release-tools

build:
	scripts/setup build
	cargo build --release --locked

test: test-tools
	tests/agents/install
	cargo test --locked --no-fail-fast

test-agents: test-tools
	tests/agents/install claude codex gemini opencode uv
	cargo test --locked --test agents -- --include-ignored

test-guest: release-tools
	scripts/setup guest
	$(WITH_TOOLS) tests/guest/run '$(RELEASE)' '$(TARGET)/proof'

# This is about your host, so it uses your own toolroot.
oci-worker-proof: build
	scripts/toolroot '$(RELEASE)' crun podman conmon
	scripts/prove '$(RELEASE)' '$(TARGET)/proof' crun podman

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
