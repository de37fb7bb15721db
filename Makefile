# Each target does its own set-up. Only `bench` needs root, for the Slurm that it races, and `store-fixture`.

CARGO := toolchain=$$(scripts/toolchain) && PATH="$$toolchain:$$PATH" cargo
VENV := target/venv

.PHONY: build dist test-dist cgroup-v2 demo test lint conformance bench bench-scale debug simulate planted-bugs fuzz store-fixture contract-fixture

# Starting is most of what a command costs, and a static program starts a third faster. That takes
# the C library's archive: libc6-dev has it on Debian, and glibc-static on Red Hat.
STATIC = $(if $(wildcard $(shell cc -print-file-name=libc.a)),-C target-feature=+crt-static -C relocation-model=static)

build:
	$(CARGO) rustc --locked --release --package muster --bin musterd -- $(LINK)
	$(CARGO) rustc --locked --release --package muster --bin muster -- \
		-C lto=fat -C opt-level=s -C link-arg=-Wl,-T,$(CURDIR)/host/muster/hot.ld $(STATIC)

# It needs micromamba, dpkg-deb and rpmbuild.
dist:
	link=$$(scripts/old-glibc) && $(MAKE) build LINK="$$link"
	objdump -T target/release/musterd | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1 | grep -Ex 'GLIBC_2\.(1[0-9]|2[0-8])'
	rm -rf dist && scripts/package/make target/release dist tar deb rpm

# Installs the packages in dist/, and what `cargo install` makes of the last commit. It needs root.
test-dist:
	cluster-tests/deploy tar dist/*.tar.gz
	cluster-tests/deploy deb dist/muster_*.deb
	root=$$(mktemp -d) && trap 'rm -rf $$root' EXIT && chmod 755 $$root && \
		$(CARGO) install --locked --git file://$(CURDIR) --root $$root muster && \
		cluster-tests/deploy bin $$root/bin

demo: build
	MUSTER=$(CURDIR)/target/release/muster cluster-tests/demo

debug:
	$(CARGO) build --locked --workspace --all-targets

# The cluster tests run the programs, so those are built first.
test: debug
	$(CARGO) test --locked --workspace

SEEDS := 0..10000
simulate:
	export MUSTER_SEEDS=$(SEEDS) && $(CARGO) test --locked --workspace --test simulation through_every_fault -- --nocapture

planted-bugs:
	PATH="$$(scripts/toolchain):$$PATH" cluster-tests/rig/plant

# It needs a C++ compiler.
FUZZ := values commands files wire
FUZZ_SECONDS := 600
fuzz: target/tools/bin/cargo-fuzz
	export PATH="$$(scripts/toolchain):$(CURDIR)/target/tools/bin:$$PATH" && \
		for target in $(FUZZ); do cluster-tests/fuzz/run $$target $(FUZZ_SECONDS) || exit; done

target/tools/bin/cargo-fuzz:
	$(CARGO) install --locked --debug --root target/tools cargo-fuzz@0.13.2

store-fixture: debug
	cluster-tests/stores/write target/debug/muster \
		"$$(ls -t target/debug/build/muster-cluster-tests-*/out/faulty-admission.wasm | head -1)"

contract-fixture: debug
	cluster-tests/contract/write "$$(dirname "$$(ls -t target/debug/build/muster-cluster-tests-*/out/route.wasm | head -1)")"

# The confinement tests again, under cgroup v2 in qemu. It needs qemu-system-x86, busybox-static and cpio.
cgroup-v2: debug
	tests=$$($(CARGO) test --locked --workspace --test hardware --no-run 2>&1 | grep -o '[^(]*/deps/hardware-[0-9a-f]*') && \
		cluster-tests/hardware/cgroup-v2 "$$tests"

lint: $(VENV)/ready
	$(CARGO) fmt --all --check
	PATH="$$(scripts/toolchain):$$PATH" rustfmt --edition 2024 --check cluster-tests/fuzz/targets/*.rs
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings
	$(CARGO) clippy --locked --package muster-sdk --target wasm32-unknown-unknown -- --deny warnings
	$(VENV)/bin/ruff check --no-cache cluster-tests sdk plugins $(SCRIPTS)
	rm -rf target/bindings && $(VENV)/bin/componentize-py -q -d wit -w admission -w hooks bindings target/bindings
	for code in sdk/python/muster_sdk $(wildcard sdk/templates/python/*/*.py plugins/*/*.py); do \
		MYPYPATH=sdk/python:target/bindings $(VENV)/bin/mypy --strict --follow-imports silent \
			--cache-dir target/mypy $$code || exit; done
	for script in $(SCRIPTS); do MYPYPATH=cluster-tests/rig $(VENV)/bin/mypy --strict --cache-dir target/mypy $$script || exit; done

SCRIPTS = $(shell grep -ls '^\#!.*python' cluster-tests/rig/* scripts/*)

conformance: debug $(VENV)/ready
	cd cluster-tests/conformance && MUSTER=$(CURDIR)/target/debug/muster \
		$(CURDIR)/$(VENV)/bin/python -B -m pytest $(PYTEST)

bench: build
	PATH="$$(scripts/toolchain):$$PATH" MUSTER=$(CURDIR)/target/release/muster cluster-tests/rig/race $(RACE)

bench-scale: build
	$(CARGO) build --locked --release --package muster-scale
	target/release/muster-scale $(SCALE)

$(VENV)/ready: cluster-tests/conformance/requirements.txt
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r $< ruff mypy componentize-py==0.25.1
	touch $@
