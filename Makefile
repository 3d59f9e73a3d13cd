VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo unknown)
PLATFORMS ?= linux/amd64 linux/arm64
DIST ?= dist

# One set of flags for every target, so that they share the build cache.
export CGO_ENABLED := 0
export GOFLAGS := -buildvcs=false -trimpath

LDFLAGS := -s -w -X github.com/moorline/moorline/pkg/version.stamp=$(VERSION)
LAB := tests/lab/openstack-lab
CLUSTER := tests/framework/cluster/cluster
FETCH := go run ./tests/framework/toolbox/fetch
# The packages whose tests match a pattern.
packages_with = $(sort $(dir $(shell grep -rlE --include='*_test.go' '$(1)' ./cmd ./pkg ./tests)))

.PHONY: help build tools test-unit test test-guest test-cluster test-mutations test-roles test-dist test-openstack demo bench soak generate lint dist images clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-15s %s\n", $$1, $$2}' Makefile

build: ## Build the three programs into bin/
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

tools: ## Fetch or build the programs that the tests run
	@$(FETCH) etcd kube-apiserver kube-controller-manager kubectl helm csi-provisioner csi-snapshotter snapshot-controller controller-gen

test-unit: ## Run the tests that need no other program
	go test ./tests/simulation ./tests/balancers ./cmd/... ./pkg/... ./tests/bench/nodes ./tests/contract \
		./tests/framework/...

# go cannot see what the programs and charts under test depend on, so no result is cached.
# The scenarios take longest and mostly wait, so they start first, with room for others beside them.
test: tools ## Run all tests with the race detector
	CGO_ENABLED=1 go test -race -count=1 -p 3 -timeout 40m ./tests/e2e ./...

test-guest: ## Run the node service on hot-plugged disks in a qemu guest; needs root
	go test -count=1 -timeout 60m -v -tags guest -run '$(RUN)' ./tests/guest

test-cluster: ## Run our charts on two qemu Nodes with real packets; needs root
	$(CLUSTER) up
	$(CLUSTER) run go test -count=1 -timeout 6h -v -tags cluster -run '$(RUN)' ./tests/cluster

test-mutations: ## Show that each of the simulation's checks can fail
	go test -count=1 -timeout 30m -v -run TestChecksCanFail ./tests/simulation -mutations

test-roles: tools ## Run the scenarios under cloud-provider-openstack's roles
	MOORLINE_E2E_ROLES=previous go test -count=1 -timeout 40m -run '$(RUN)' ./tests/e2e

test-dist: tools ## Run an archive and a `go install` outside the checkout
	go test -count=1 -timeout 40m -tags dist ./tests/dist

test-openstack: tools ## Run the scenarios on the cloud in OS_CLOUD, or else on the lab; LAB_RELEASE=epoxy for 2025.1
ifdef OS_CLOUD
	MOORLINE_E2E_CLOUD=real go test -count=1 -p 1 -timeout 3h -v -run '$(RUN)' \
		$(call packages_with,MOORLINE_E2E_CLOUD|RealCloudAsked)
else
	$(LAB) install
	$(LAB) status >/dev/null 2>&1 || $(LAB) up
	eval "$$($(LAB) env | grep OS_CLIENT_CONFIG_FILE)" && $(MAKE) test-openstack OS_CLOUD=lab
endif

demo: ## Show the main job on a fake cloud; KEEP=1 leaves it running, PROVISIONER=1 binds a real claim
	@echo 'Compiling the demo. The first time this takes about 4 minutes on two cores.'
	@go build -o .tools/demo ./tests/demo
	@exec .tools/demo $(if $(filter-out 0,$(KEEP)),--keep) $(if $(filter-out 0,$(PROVISIONER)),--provisioner)

bench: ## Measure requests, time and memory; BENCH=pattern, BINARIES=folder, CLOUD=real
	MOORLINE_BIN='$(abspath $(BINARIES))' MOORLINE_E2E_CLOUD='$(CLOUD)' \
		go test -p 1 ./tests/bench/... -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 60m

soak: ## Run the simulation 10,000 times; SEED=first seed
	go test -count=1 -timeout 3h -v -run TestSimulation ./tests/simulation -runs=10000 -steps=32 -failures=20 -seed=$(or $(SEED),1)

generate: ## Rewrite the generated docs, CRD and manifests
	UPDATE_GENERATED=1 go test -count=1 -p 1 -run '^TestGenerated' $(call packages_with,^func TestGenerated)

# With -race, the linters reuse what `make test` has compiled. Cached findings name their checkout's files, so
# each checkout has its own.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache
lint: ## Run go vet, golangci-lint, shellcheck, actionlint and ruff
	CGO_ENABLED=1 go vet -race -tags cluster,dist,guest ./...
	linter=$$($(FETCH) golangci-lint) && CGO_ENABLED=1 GOFLAGS='$(GOFLAGS) -race' "$$linter" run --build-tags cluster,dist,guest
	shellcheck -a $(LAB) $(CLUSTER) .ci/run cmd/*/*.sh tests/lab/ceph/run tests/framework/guest/scripts/*.sh \
		tests/framework/cluster/guest/usr/local/bin/* tests/framework/cluster/init.sh
	linter=$$($(FETCH) actionlint) && "$$linter"
	linter=$$($(FETCH) ruff) && "$$linter" check --no-cache tests/lab tests/framework/cluster

dist: ## Build an archive for each of PLATFORMS, with checksums, into dist/
	set -e; for platform in $(PLATFORMS); do \
		name=moorline-$(VERSION)-$${platform%/*}-$${platform#*/}; \
		GOOS=$${platform%/*} GOARCH=$${platform#*/} go build -ldflags '$(LDFLAGS)' -o $(DIST)/$$name/ ./cmd/...; \
		ln -s kubectl-openstack $(DIST)/$$name/kubectl_complete-openstack; \
		cp -R LICENSE README.md charts docs manifests $(DIST)/$$name/; \
		tar -C $(DIST) -czf $(DIST)/$$name.tar.gz $$name; \
		rm -r $(DIST)/$$name; \
	done
	cd $(DIST) && sha256sum moorline-$(VERSION)-*.tar.gz >SHA256SUMS

images: ## Build both images for PLATFORMS and push them to REGISTRY
	$(if $(REGISTRY),,$(error name a registry, as in: make images REGISTRY=registry.example.com/moorline))
	set -e; for image in openstack-cloud-controller-manager cinder-csi-plugin; do \
		docker buildx build $(addprefix --platform ,$(PLATFORMS)) --build-arg VERSION=$(VERSION) \
			--target $$image --tag $(REGISTRY)/$$image:$(VERSION) --push .; \
	done

clean: ## Remove what was built in this checkout
	rm -rf bin dist .tools
