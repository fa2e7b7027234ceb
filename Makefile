MODULES := $(sort $(patsubst %/go.mod,%,$(shell find . -name go.mod -not -path '*/testdata/*' -not -path '*/.*')))
PKG ?= $(MODULES:%=%/...)
TESTFLAGS ?=
FUZZTIME ?= 30s

# each runs a command for every pattern in PKG, and fails at the end if any run failed. The command
# starts in the pattern's directory, so in the right module, and finds "." or "./..." in $pattern.
each = status=0; for pkg in $(PKG); do \
	dir=$${pkg%/...}; pattern=.$${pkg\#"$$dir"}; echo "== $@ $$pkg"; \
	(cd "$$dir" && $(1)) || status=1; \
	done; exit $$status

.PHONY: test programs build lint bench simulate fleet fuzz

test bench fleet: export PLANEKEYS_REQUIRE_PROGRAMS = 1

test: programs
	@$(call each,go test -race -vet=off -count=1 -timeout 45m $(TESTFLAGS) $$pattern)

programs:
	@.ci/install

build:
	@$(call each,go build -o /dev/null $$pattern)

lint:
	@linter=$$(.ci/install lint) || exit 1; \
	$(call each,! gofmt -l . | sed 's/$$/ needs gofmt/' | grep . && go vet $$pattern && "$$linter" run $$pattern)

bench: programs
	cd internal/bench && go run .

simulate:
	go test ./secretsmanager -run TestSimulation -timeout 0 -schedules 100000

fleet: programs
	go test ./internal/e2e -run '^$$' -bench Fleet -benchtime 1x -timeout 0

fuzz:
	@$(call each,go list -f '{{.Dir}}' $$pattern | while read -r package; do \
		for target in $$(cat "$$package"/*.go | sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\).*testing\.F.*/\1/p'); do \
			echo "== $$target"; go test "$$package" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 10x || exit 1; \
		done; \
	done)
