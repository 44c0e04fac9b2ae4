# Every cargo command names the whole workspace, so that they all share one build of the dependencies.
TARGET := $(or $(CARGO_TARGET_DIR),target)
SANDBOX := $(TARGET)/debug/sandbox
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
PLATFORM := $(shell uname -sm | tr 'A-Z ' 'a-z_' | sed 's/x86_64/amd64/; s/aarch64/arm64/')
RELEASE := $(TARGET)/release/terraform-provider-harmony
SCENARIOS := cargo test --locked --workspace --test scenarios --
DRAIN_HOOK := provider/resources/serving/src/vllm/drain.py

.PHONY: lint docs snapshots tools controllers build release test-postgres-archives test-postgres-others test-serving-controllers
.PHONY: help demo demo-switchover test test-more test-node test-postgres test-vllm test-controllers test-faults test-upgrade test-install bench install dist sandbox sandbox-down

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' GNUmakefile

demo: tools build ## Deploy examples/demo to a throwaway sandbox and show the result
	@echo 'Starting the sandbox'
	@$(SANDBOX) exec scripts/demo.sh

demo-switchover: build ## As root: switch a real PostgreSQL between two sites under a writing client
	@test -n "$(HARMONY_UPSTREAM_DATA)" || { echo 'Set HARMONY_UPSTREAM_DATA: see docs/guides/verification.md.' >&2; exit 2; }
	@scripts/tools.sh postgres
	@scripts/daemons.sh
	@cargo test --quiet --locked --workspace --test postgres -- --demo

test: tools build ## Run the unit tests, and each resource's lifecycle
	cargo test --locked --workspace --no-fail-fast
	$(SCENARIOS) '[quick]'

test-more: tools build ## Run all other scenarios that need no root
	$(SCENARIOS) --skip '[quick]'

test-node: tools build ## As root: run the scenarios that need real pods
	scripts/tools.sh node
	cargo test --locked --workspace --test node

test-postgres: tools build ## As root: run the scenarios on the real CloudNativePG and PostgreSQL
	@test -n "$(HARMONY_UPSTREAM_DATA)" || { echo 'Set HARMONY_UPSTREAM_DATA: see docs/guides/verification.md.' >&2; exit 2; }
	scripts/tools.sh postgres
	cargo test --locked --workspace --test postgres --no-run
	$(MAKE) --jobs=2 --output-sync --keep-going test-postgres-archives test-postgres-others

# They mostly wait, so they run side by side, each on two nodes of its own.
test-postgres-archives:
	cargo test --locked --workspace --test postgres -- $(addprefix --skip ,switchover:: disaster:: upkeep:: single:: backups::)
test-postgres-others:
	cargo test --locked --workspace --test postgres -- --skip archives:: --skip webapp::

test-vllm: tools build ## As root: serve small models with the real vLLM on the CPU, behind the gateway
	scripts/tools.sh node
	scripts/vllm.sh
	cargo test --locked --workspace --test vllm

# HARMONY_ARGOCD=no leaves Argo CD out, whose build takes the longest.
ARGOCD := $(if $(filter no,$(HARMONY_ARGOCD)),,argocd)
test-controllers: tools controllers build ## As root: run the scenarios on the real OLM, cert-manager, Argo CD and Traefik
	@test -n "$(HARMONY_UPSTREAM_DATA)" || { echo 'Set HARMONY_UPSTREAM_DATA: see docs/guides/testing.md.' >&2; exit 2; }
	acceptance-tests/controllers/isolate.sh 'olm cert-manager traefik nmstatectl $(ARGOCD)' $(SCENARIOS) --skip ::terraform \
		'okd::olm|okd::bond|publishing::|shipping::nats|shipping::webapp|vllm::exposure|a_gateway_gets$(ARGOCD:%=|shipping::%)'

test-serving-controllers: tools build ## As root: run the serving scenarios on the real LeaderWorkerSet, KEDA and Prometheus
	scripts/serving-controllers.sh

test-faults: tools build ## Fail every request and kill at every write, for every resource
	HARMONY_FAULTS=all $(SCENARIOS) shared_lifecycle --skip ::terraform

test-upgrade: tools build ## Create resources with the released provider, and go on with this one
	released=$${HARMONY_RELEASED_PROVIDER:-$$(scripts/released-provider.sh $(TARGET)/released)} && \
	HARMONY_RELEASED_PROVIDER=$$released cargo test --locked --workspace --test upgrade

# It builds from nothing: in the checkout's target folder, cargo would take that build for the commit's.
test-install: tools build ## Install the last commit with `cargo install --git`, and apply with that
	env -u CARGO_TARGET_DIR AWS_LC_SYS_NO_JITTER_ENTROPY=1 cargo install --locked --force --git file://$(CURDIR) --root $(TARGET)/installed terraform-provider-harmony
	HARMONY_TEST_PROVIDER=$(TARGET)/installed/bin/terraform-provider-harmony $(SCENARIOS) release::

# The floor provider uses only dependencies of the provider, so building both at once changes nothing in either.
bench: tools ## Measure the release build; SECTIONS="manifest firewall" chooses parts
	cargo build --locked --release --package terraform-provider-harmony --package terraform-provider-floor
	HARMONY_TEST_PROVIDER=$(RELEASE) HARMONY_TEST_FLOOR=$(TARGET)/release/terraform-provider-floor \
	cargo test --locked --workspace --test bench -- $(SECTIONS)

install: release ## Build the release binary and install it for OpenTofu and Terraform
	@scripts/install.sh $(RELEASE) $(VERSION) $(PLATFORM)

dist: release ## Write this platform's release files to dist/, signed if GPG_KEY is set
	scripts/dist.sh dist $(PLATFORM)=$(RELEASE)

sandbox: tools build ## Start the sandbox and write .sandbox/env
	@$(SANDBOX) up .sandbox

sandbox-down: ## Stop the sandbox
	@test -x $(SANDBOX) || cargo build --locked --workspace --bin sandbox
	@$(SANDBOX) down .sandbox

# The scenario files are named because `cargo fmt` does not follow modules that a macro declares. `go vet` has the flags of
# scripts/tools.sh, so that it shares that build.
lint: ## Run rustfmt, clippy, gofmt, go vet, ruff, mypy, shellcheck and actionlint
	scripts/tools.sh lint
	scripts/vllm.sh lint
	cargo fmt --all --check
	rustfmt --edition 2024 --check acceptance-tests/tests/*/*.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --test scenarios --test node --test postgres --test vllm --test upgrade --test bench -- -D warnings
	! "$$(.tools/bin/go env GOROOT)/bin/gofmt" -l acceptance-tests/controllers | grep .
	GOTOOLCHAIN=auto CGO_ENABLED=0 .tools/bin/go -C acceptance-tests/controllers/operators vet -gcflags='all=-N -l' ./...
	.tools/bin/ruff check --no-cache acceptance-tests/tests/vllm $(DRAIN_HOOK)
	.tools/bin/ruff format --no-cache --check acceptance-tests/tests/vllm $(DRAIN_HOOK)
	.tools/bin/mypy --strict --cache-dir=/dev/null $(DRAIN_HOOK)
	find scripts acceptance-tests -name '*.sh' -exec .tools/bin/shellcheck .ci/run {} +
	.tools/bin/actionlint -shellcheck .tools/bin/shellcheck .github/workflows/*.yml

docs: ## Regenerate the reference pages in docs/
	HARMONY_UPDATE_DOCS=1 cargo test --workspace --test docs

snapshots: tools build ## Add what is new to the released schema and states
	HARMONY_RECORD=1 $(SCENARIOS) shared_lifecycle --skip ::terraform
	HARMONY_RECORD=1 $(SCENARIOS) the_schema_only_grows

tools: ## Find or install the CLIs, the control plane and the daemons
	@scripts/tools.sh
	@scripts/daemons.sh

controllers: ## Install the real controllers
	@for set in controllers $(ARGOCD); do scripts/tools.sh $$set || exit; done

build: ## Build the debug binaries
	cargo build --locked --workspace --bins --examples

release: ## Build the release binary
	cargo build --locked --release --package terraform-provider-harmony
