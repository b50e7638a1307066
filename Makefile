# CONTRIBUTING.md describes each target. .ci/run calls them.

GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
FUZZTIME ?= 30s
MODULES := . integration
OTHER_DATABASE_TESTS := SQLite|DuckDB|ClickHouse|Firebird|Galera|/^(sqlite|mattn|duckdb|firebirdsql)$$

.PHONY: test race lint fuzz integration integration-servers bench

test:
	go test ./...

race:
	go test -race ./...

lint:
	set -e; for module in $(MODULES); do ( \
		cd $$module; \
		go vet ./...; \
		go fix -diff ./...; \
		go mod tidy -diff; \
		$(GOLANGCI_LINT) run ./... \
	); done

# go test -fuzz accepts one package and one target at a time.
fuzz:
	set -e; packages=$$(go list ./internal/...); for package in $$packages; do \
		names=$$(go test -list '^Fuzz' $$package); \
		for target in $$(echo "$$names" | grep '^Fuzz'); do \
			go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) $$package; \
		done; \
	done

# -p 1 runs one package at a time, so that one package's servers do not delay another's deadlines.
# -count=1 is for the manual, whose files are outside the module and so not in the test cache key.
# A module can require only one version of a wrapper, so a temporary go.mod selects the last
# XSAM/otelsql that hides IsValid, and a New Relic agent that also hides ResetSession.
integration:
	go -C integration test -count=1 -p 1 ./...
	set -e; directory=$$(mktemp -d); trap 'rm -rf "$$directory"' EXIT; cd integration; \
		cp go.mod go.sum "$$directory"; \
		go get -modfile "$$directory/go.mod" \
			github.com/XSAM/otelsql@v0.42.0 github.com/newrelic/go-agent/v3@v3.35.1; \
		go test -modfile "$$directory/go.mod" -run '^TestAnyWrapperVersion' ./ecosystem

# The suites whose results depend on the server's version, on the PostgreSQL and MySQL in POOL_SERVERS.
# The skipped tests use neither.
integration-servers:
	@test -n "$(POOL_SERVERS)" || { echo "Set POOL_SERVERS to the directory of postgres and mysqld." >&2; exit 1; }
	go -C integration test -count=1 -p 1 -skip '$(OTHER_DATABASE_TESTS)' ./cluster ./conformance ./faults

bench:
	go -C integration run ./bench $(BENCHFLAGS)
