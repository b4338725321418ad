# make demo      loads a sample into a throwaway cluster; FILE=mine.csv KEY=id loads your file or URL
# make test      runs every test; T=word runs those of pg_test whose names hold the word
#                PG=18 takes that version of PostgreSQL, 16 to 18, from conda-forge, with micromamba
#                the S3 server comes from there too: with no micromamba, its tests are listed and left out
# make citus     runs the tests of distributed tables, on a coordinator and two workers. Citus must be installed.
# make install   installs a release build for PG_CONFIG, and etl-loader in PREFIX/bin
# make package   builds .debs and a tarball of a release build for PG_CONFIG, in target/packages
# make bench     runs the benchmark. ROW, SHAPE, ROWS and SETTINGS each take a list:
#                  ROW=all           1 to 12, or a name that docs/speed.md lists
#                  SHAPE=leads       all, or a name that docs/speed.md lists
#                  ROWS=1000000      with several sizes, it also compares their times per row
#                  SETTINGS=tuned    default, for PostgreSQL's own; citus, for rows 1 to 4 on a distributed table
#                  REPEATS=3
#                  BASELINE=on       off times pg_etl alone
# make soak      strikes runs with faults for ROUNDS=1000 from SEED=1, and makes RUNS=10000 on one connection
# make freeze    keeps the install script of a release: see sql/upgrade/README.md
# make cluster   keeps a throwaway cluster up until Ctrl-C; PROFILE=release, SET="work_mem=1GB jit=off", RUN=command

# `make citus` runs these.
left_out = citus::
ifdef PG
conda = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pg_etl/servers/postgresql-$(PG)
PG_CONFIG = $(conda)/env/bin/pg_config
# conda-forge has neither pg_cron nor mysql_fdw, which the tests of these names need.
left_out += pg_cron:: mariadb:: needs_pg_cron
endif
ifeq ($(shell command -v micromamba),)
left_out += stores::every_store::s3:: stores::buckets:: stores::loader::
store_servers = debian pgbouncer azurite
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

major = $$('$(PG_CONFIG)' --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/')
# Always the whole workspace: for a part of it, the libraries would get other features, and be built again.
workspace = --workspace --no-default-features --features pg_etl/pg$(major) --profile $(patsubst debug,dev,$(PROFILE))
# The target $1, unless the list $2 is given and has none of the words $3.
needed = $(if $2,$(if $(strip $(foreach word,$3,$(findstring $(word),$2))),$1),$1)

.PHONY: build postgres packages test-packages store-servers demo test citus lint install package bench soak freeze cluster
.NOTPARALLEL:

build: packages
	cargo build $(workspace) --lib --bin etl-loader

postgres:
	@$(if $(PG),scripts/postgres.sh '$(PG)' '$(conda)')

packages: postgres
	@scripts/packages.sh

test-packages: postgres
	@scripts/packages.sh test

store-servers: postgres
	@scripts/store_servers.sh $(store_servers)

demo: build
	@scripts/cluster.sh scripts/demo.sh

test: test-packages $(call needed,store-servers,$(T),stores server) build
	@echo 'LEFT OUT for want of their servers:'; cargo test -q $(workspace) --test suite -- --list $(left_out)
	cargo test $(workspace) $(if $(T),--test suite) -- $(T) $(addprefix --skip ,$(left_out))

# Besides its own tests, those of the modes run with their target distributed, where Citus can distribute it.
citus: test-packages build
	@test -f "$$('$(PG_CONFIG)' --pkglibdir)/citus.so" || { echo 'Citus is not installed for $(PG_CONFIG).' >&2; exit 1; }
	ETL_CITUS=on cargo test $(workspace) --test suite -- $(or $(T),citus:: model:: modes:: deletes:: partitions:: in_database::) \
		$(addprefix --skip ,another_unique_column rows_with_no_key counts_twins foreign_keys ordinary_table::)

lint: postgres
	@scripts/packages.sh lint
	cargo fmt --all --check
	cargo clippy $(workspace) --all-targets -- -D warnings
	shellcheck -x .ci/run scripts/*.sh

install: build
	@scripts/install.sh '$(PREFIX)'

package: build
	@scripts/packages.sh package
	@scripts/package.sh '$(CARGO_TARGET_DIR)/packages'

bench: $(call needed,store-servers,$(ROW),s3 latency all) packages
	cargo build $(workspace)
	'$(ETL_BUILD)/bench'

soak: test-packages build
	ROUNDS=$(or $(ROUNDS),1000) RUNS=$(or $(RUNS),10000) cargo test $(workspace) --test suite -- --nocapture $(or $(T),soak:: endurance::)

freeze:
	@scripts/freeze.sh

cluster: build
	@scripts/cluster.sh $(addprefix -c ,$(SET)) scripts/hold.sh
