# Every target first installs what it lacks: see SETUP.md.

IMMURE_TEST_TOOLROOT ?= /var/tmp/immure-test-toolroot-$(shell id -u)
export IMMURE_TEST_TOOLROOT
IMMURE_BENCH_PEERS ?= /var/tmp/immure-bench-peers-$(shell id -u)
IMMURE_TEST_IMAGES ?= /var/tmp/immure-test-images
export IMMURE_TEST_IMAGES

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
DEBUG := $(TARGET)/debug/immure
RELEASE := $(TARGET)/release/immure
WITH_TOOLS := IMMURE_TOOLROOT='$(IMMURE_TEST_TOOLROOT)'

.PHONY: build demo test test-agents test-builds test-compat test-examples test-guest test-shipping
.PHONY: oci-worker-proof image test-cluster bench fuzz soak lint test-tools release-tools
.PHONY: test-images test-remote test-sdk bench-sdk

build:
	scripts/setup build
	cargo build --release --locked

# The runner image of `--remote k8s://`. PACKAGES names further ones of Debian's.
image: build
	scripts/setup image
	scripts/image '$(RELEASE)' '$(TARGET)/immure-runner.tar' $(PACKAGES)

demo:
	scripts/setup demo
	cargo build --locked
	$(WITH_TOOLS) scripts/toolroot '$(DEBUG)' crun
	$(WITH_TOOLS) examples/demo/run '$(DEBUG)'

test: test-tools
	tests/agents/install
	tests/support/no-leftovers cargo test --locked --no-fail-fast -- --skip images::

test-images: test-tools
	tests/support/no-leftovers cargo test --locked --no-fail-fast --tests images::

test-remote: test-tools
	tests/support/no-leftovers cargo test --locked --test remote

test-agents: test-tools
	tests/agents/install claude codex gemini opencode uv
	cargo test --locked --test agents -- --include-ignored

test-compat: test-tools
	scripts/setup compat
	tests/agents/install uv pytest vite playwright py-spy
	tests/support/no-leftovers cargo test --locked --test compat

test-builds:
	scripts/setup build
	tests/suite/check-builds '$(TARGET)'

test-examples: test-tools
	for example in review revoke; do \
		$(WITH_TOOLS) IMMURE_HOME='$(TARGET)/examples-state' cargo run --locked --example $$example || exit; \
	done

# What is shipped does not depend on the profile, and two more release builds take a quarter hour.
test-shipping: test-tools
	$(WITH_TOOLS) tests/shipping/check --debug

test-sdk:
	scripts/setup tools python typescript
	cargo build --locked
	$(WITH_TOOLS) scripts/toolroot '$(DEBUG)' crun podman conmon
	sdk/check

test-guest: release-tools
	scripts/setup guest
	printf '%s\n' trixie bookworm | $(WITH_TOOLS) xargs -P 2 -n 1 tests/guest/run '$(RELEASE)' '$(TARGET)/proof'

test-cluster: release-tools
	$(WITH_TOOLS) tests/cluster/run '$(RELEASE)'

# This is about your host, so it uses your own toolroot.
oci-worker-proof: build
	scripts/setup tools
	scripts/toolroot '$(RELEASE)' crun podman conmon
	scripts/prove '$(RELEASE)' '$(TARGET)/proof' crun podman

bench: release-tools
	scripts/setup bench
	benches/install '$(IMMURE_BENCH_PEERS)'
	tests/images/fixtures '$(IMMURE_TEST_IMAGES)'
	cargo bench --locked --bench peers -- --immure '$(RELEASE)' --peers '$(IMMURE_BENCH_PEERS)' \
		--toolroot '$(IMMURE_TEST_TOOLROOT)' --image '$(IMMURE_TEST_IMAGES)/debian.tar' $(ARGS)
	$(if $(filter-out --quick,$(ARGS)),,sdk/python/check bench '$(RELEASE)' $(ARGS))

bench-sdk: release-tools
	sdk/python/check bench '$(RELEASE)' $(ARGS)

FUZZ_SECONDS ?= 600

fuzz:
	scripts/setup fuzz
	fuzz/run $(FUZZ_SECONDS) $(ARGS)

soak: release-tools
	IMMURE_TEST_SOAK=long cargo test --locked --release --test soak -- --nocapture --test-threads 1

lint:
	scripts/setup lint
	cargo fmt --check
	rustfmt --check --edition 2024 fuzz/main.rs
	cargo clippy --locked --all-targets --test compat --test remote -- -D warnings
	cargo clippy --locked --no-default-features --lib -- -D warnings
	RUSTDOCFLAGS=-Dwarnings cargo doc --locked --no-deps --lib
	scripts/linter actionlint .github/workflows/*.yml examples/*.yml
	scripts/linter ruff check --no-cache tests/support/no-leftovers tests/suite/layers.py tests/cluster
	scripts/linter ruff format --no-cache --diff --quiet tests/cluster
	sdk/python/check lint
	sdk/typescript/check lint
	git grep -l -E '^#!(/bin/|/usr/bin/env )(ba)?sh' -- ':!*.rs' ':!*.md' | xargs shellcheck

test-tools:
	scripts/setup test
	tests/images/fixtures '$(IMMURE_TEST_IMAGES)' & cargo build --locked && wait $$!
	$(WITH_TOOLS) scripts/toolroot '$(DEBUG)' crun podman conmon bwrap runsc

release-tools: build
	scripts/setup tools
	$(WITH_TOOLS) scripts/toolroot '$(RELEASE)' crun podman conmon
