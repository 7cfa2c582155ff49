# sudo's PATH often lacks Go.
GO ?= $(firstword $(shell command -v go) /usr/local/go/bin/go)
LINTER_VERSION := 2.12.2
GOLANGCI_LINT := .tools/golangci-lint-v$(LINTER_VERSION)
H2SPEC := .tools/h2spec
# The commit that "make compat" compares this tree with.
RELEASE := e74da38
RELEASE_SOURCE := .tools/release-$(RELEASE)
# What is shipped or measured is optimised by this profile. Its name is not default.pgo, which would double the tests' compiling.
PROFILE := cmd/hv-edge/cpu.pprof
export CGO_ENABLED = 0

.PHONY: build profile run demo test compat test-long test-clients test-conformance test-servers soak fuzz bench race lint check-bpf interop dist test-system clean

build:
	$(GO) build -trimpath -pgo $(PROFILE) -o bin/hv-edge ./cmd/hv-edge

# Renew the profile when the path of a request has changed. The second step takes the binary's full path out of it.
profile:
	$(GO) test ./edge -trimpath -run '^$$' -bench Proxy -benchtime 10s -o .tools/edge.test -cpuprofile .tools/cpu.pprof
	$(GO) tool pprof -proto -output $(PROFILE) .tools/edge.test .tools/cpu.pprof

# For example: sudo make run ARGS="--listen :443"
run:
	@$(call with-binaries,./cmd/hv-edge,$$dir/hv-edge run $(ARGS))

demo:
	@$(call with-binaries,./cmd/...,$$dir/hv-lab demo $$dir/hv-edge)

# Builds outside the checkout, so that sudo leaves no file of root's in it.
with-binaries = dir=$$(mktemp -d) && trap 'rm -rf $$dir' EXIT && trap : INT TERM && \
	$(GO) build -buildvcs=false -o $$dir/ $(1) && $(2)

test:
	@scripts/test-setup.sh
	$(GO) test ./...

# Checks that programs written against the release, and the data that it stored, still work. It needs root.
# The tests have no network, so the modules are fetched first.
compat: $(RELEASE_SOURCE)
	@scripts/test-setup.sh
	$(GO) -C $(RELEASE_SOURCE) list -deps ./... >/dev/null
	$(GO) list -deps ./... >/dev/null
	CI=true $(GO) test ./cmd/hv-lab/compat -count 1 $(ARGS) -release $(abspath $(RELEASE_SOURCE))

$(RELEASE_SOURCE):
	@git cat-file -e '$(RELEASE)^{commit}' || \
		{ echo "The release, commit $(RELEASE), is not in this repository. In a shallow clone, run: git fetch --unshallow" >&2; exit 1; }
	rm -rf $@.part && mkdir -p $@.part
	git archive --output $@.tar $(RELEASE)
	tar -xf $@.tar -C $@.part && rm $@.tar && mv $@.part $@

# Slow or demanding checks that "make test" runs in a smaller form, or not at all. They need root.
test-long test-clients test-conformance test-servers: export CI = true
test-long test-clients test-conformance test-servers: export GOFLAGS += -count=1
test-long: test-conformance test-clients test-servers
	$(MAKE) race RACE="$(addprefix ./edge/internal/,web upstream fair guard worker)"
	$(GO) test ./cmd/hv-lab/e2e -run ForgedFloods -forged-sources 1000000
	HV_MEASURE=1 $(GO) test ./cmd/hv-lab/e2e -v -run MeasureAMillion
	$(GO) test ./cmd/hv-lab/e2e -v -timeout 30m -run KillsUnderLoad -kills 100
	$(GO) test ./cmd/hv-lab/e2e -v -timeout 30m -run RestartsUnderLoad -restarts 100
	$(GO) test ./cmd/hv-lab/e2e -v -timeout 30m -run ClockStepped -step-clock
	$(GO) test ./cmd/hv-lab/e2e -v -timeout 30m -run ADozenDaemons -churn-rounds 10
	$(GO) test ./node/internal/simtest -v -timeout 90m -run 'ThirtyDays|AThirdKilled|CachesFollow|ReadersAlone' -long

# These two are parts of test-long; see docs/reference/conformance.md. Debian's gRPC client is a library, so no program shows that it is there.
test-clients:
	@scripts/test-setup.sh chromium:chromium vpxenc:vpx-tools curl:curl wget:wget git:git rclone:rclone \
		$$(/usr/bin/python3 -c 'import grpc' 2>/dev/null || echo :python3-grpcio)
	$(GO) test ./cmd/hv-lab/e2e -v -timeout 90m -run 'RealClients|HonestVisits' -real-clients -visits 10000

test-conformance: $(H2SPEC)
	@scripts/test-setup.sh apache2:apache2-bin node:nodejs
	$(GO) test ./cmd/hv-lab/e2e -v -timeout 30m -run 'H2spec|ComparedWithNginx|Smuggled' -smuggling -h2spec $(abspath $(H2SPEC)) -exchanges 2000

# This part of test-long guards real mail and web servers, reads a real journal, and asks a real CrowdSec.
test-servers: .tools/crowdsec
	@scripts/test-setup.sh postfix:postfix dovecot:dovecot-core /usr/lib/dovecot/imap:dovecot-imapd journalctl:systemd
	$(GO) test ./cmd/hv-lab/e2e -v -run RealServers -real-servers -crowdsec $(abspath $<)

.tools/crowdsec: scripts/crowdsec.sh
	$< $@

$(H2SPEC): scripts/h2spec.sh
	GO=$(GO) scripts/h2spec.sh $@

# Ten minutes of mixed load, after which the daemon must use no more resources than after warming up. It needs root.
soak:
	CI=true $(GO) test ./cmd/hv-lab/e2e -v -count 1 -timeout 0 -run Soak -soak $(or $(SOAK),10m)

# For example: make fuzz FUZZ=config FUZZTIME=1m
fuzz:
	@GO=$(GO) scripts/fuzz.sh

# Measures hv-edge beside its peers; see docs/reference/performance.md. For example: sudo make bench ARGS="-rounds 3 tls"
bench: export GOFLAGS += -pgo=$(abspath $(PROFILE))
bench:
	@GO=$(GO) scripts/bench/setup.sh
	@$(call with-binaries,./cmd/...,$$dir/hv-lab bench $$dir/hv-edge $(ARGS))

# For example: make race RACE=./edge/...
race:
	@scripts/test-setup.sh
	CGO_ENABLED=1 $(GO) test -race -short $(or $(RACE),./...)

# The linter caches findings with their file's path, and rereads that file for //nolint, so checkouts cannot share a cache.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.tools/lint-cache
lint: $(GOLANGCI_LINT)
	$(GO) build ./...
	$(GO) vet ./...
	$(GO) mod tidy -diff
	$(GOLANGCI_LINT) run ./...

check-bpf:
	scripts/check-bpf.sh

# Runs the stock Hashiverse software against ours; see docs/internals/interop.md.
interop:
	@$(call with-binaries,./cmd/hv-edge,scripts/interop/run.py $$dir/hv-edge)

dist:
	GO=$(GO) scripts/dist/build.sh

# Boots Debian under qemu; needs root, debootstrap and qemu-system-x86.
test-system: $(RELEASE_SOURCE)
	GO=$(GO) RELEASE_SOURCE=$(RELEASE_SOURCE) scripts/system/run.sh

$(GOLANGCI_LINT):
	GO=$(GO) scripts/linter.sh $(LINTER_VERSION) $@

clean:
	rm -rf bin dist .tools
