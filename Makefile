# make demo      loads a sample into a throwaway cluster; FILE=mine.csv KEY=id loads your file or URL
# make test      runs every test; T=word runs those of pg_test whose names hold the word
#                PG=18 takes that version of PostgreSQL, 16 to 18, from conda-forge, with micromamba
#                the tests of stores need micromamba on the PATH: see scripts/store_servers.sh
# make install   installs a release build for PG_CONFIG, and etl-loader in PREFIX/bin
# make package   builds .debs and a tarball of a release build for PG_CONFIG, in target/packages
# make bench     runs the benchmark. ROW, SHAPE, ROWS and SETTINGS each take a list:
#                  ROW=all           1 to 12, or a name that docs/speed.md lists
#                  SHAPE=leads       all, or a name that docs/speed.md lists
#                  ROWS=1000000      with several sizes, it also compares their times per row
#                  SETTINGS=tuned    default, for PostgreSQL's own
#                  REPEATS=3
#                  BASELINE=on       off times pg_etl alone
# make soak      strikes runs with faults for ROUNDS=1000 from SEED=1, and makes RUNS=10000 on one connection
# make freeze    keeps the install script of a release: see sql/upgrade/README.md
# make cluster   keeps a throwaway cluster up until Ctrl-C; PROFILE=release, SET="work_mem=1GB jit=off", RUN=command

ifdef PG
conda = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pg_etl/servers/postgresql-$(PG)
PG_CONFIG = $(conda)/env/bin/pg_config
# conda-forge has neither pg_cron nor mysql_fdw, which the tests of these names need.
left_out = pg_cron:: mariadb:: needs_pg_cron
endif

PG_CONFIG ?= pg_config
PREFIX ?= /usr/local
PROFILE ?= debug
CARGO_TARGET_DIR ?= $(CURDIR)/target
install package bench: PROFILE = release

export PG_CONFIG
export PGRX_PG_CONFIG_PATH = $(PG_CONFIG)
export ETL_BUILD = $(abspath $(CARGO_TARGET_DIR))/$(PROFILE)

# Make would read a $ in a file name or a command as one of its own variables.
override FILE := $(value FILE)
override RUN := $(value RUN)
export FILE KEY RUN

cargo_profile = --profile $(patsubst debug,dev,$(PROFILE))
major = $$('$(PG_CONFIG)' --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/')

.PHONY: postgres build extension loader packages test-packages store-servers demo test lint install package bench soak freeze cluster
.NOTPARALLEL:

build: extension loader

postgres:
	@$(if $(PG),scripts/postgres.sh '$(PG)' '$(conda)')

packages: postgres
	@scripts/packages.sh

test-packages: postgres
	@scripts/packages.sh test

store-servers: postgres
	@scripts/store_servers.sh

extension: packages
	cargo build $(cargo_profile) -p pg_etl --no-default-features --features pg$(major)

loader: packages
	cargo build $(cargo_profile) -p etl-loader

demo: build
	@scripts/cluster.sh scripts/demo.sh

# The target $1, if all tests are run or T has one of the words $2.
for_tests = $(if $(T),$(if $(strip $(foreach word,$2,$(findstring $(word),$(T)))),$1),$1)

test: test-packages $(call for_tests,store-servers,stores server) extension $(call for_tests,loader,loader stores server soak packages)
	$(if $(T),,cargo test -p etl-fetch -p etl-loader)
	$(if $(left_out),@echo 'LEFT OUT for want of pg_cron and mysql_fdw:'; cargo test -q -p pg_test --test suite -- --list $(left_out))
	cargo test -p pg_test --test suite -- $(T) $(addprefix --skip ,$(left_out))

lint: postgres
	@scripts/packages.sh lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --no-default-features --features pg_etl/pg$(major) -- -D warnings
	shellcheck -x .ci/run scripts/*.sh

install: build
	@scripts/install.sh '$(PREFIX)'

package: build
	@scripts/packages.sh package
	@scripts/package.sh '$(CARGO_TARGET_DIR)/packages'

bench: $(if $(ROW),$(if $(filter s3 latency all,$(ROW)),store-servers),store-servers) extension $(if $(ROW),$(if $(filter 12 bridge all,$(ROW)),loader),loader)
	cargo run --release -p pg_test --bin bench

soak: test-packages extension loader
	ROUNDS=$(or $(ROUNDS),1000) RUNS=$(or $(RUNS),10000) cargo test -p pg_test --test suite -- --nocapture $(or $(T),soak:: endurance::)

freeze:
	@scripts/freeze.sh

cluster: extension
	@scripts/cluster.sh $(addprefix -c ,$(SET)) scripts/hold.sh
