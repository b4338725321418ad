#!/usr/bin/env bash
# Installs the Debian packages that are missing for a build, and with `test`, `stores`, `package` or `lint` for those too.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed. The build needs PostgreSQL with its headers, clang and OpenSSL."
    exit
fi

wanted=(gcc libc6-dev clang libclang-dev pkg-config libssl-dev ca-certificates)

# A server from elsewhere brings its own headers and extensions.
if bindir=$("$PG_CONFIG" --bindir 2>/dev/null); then
    major=$(sed -n 's|^/usr/lib/postgresql/\([0-9]*\)/bin$|\1|p' <<<"$bindir")
elif [[ $PG_CONFIG == pg_config ]]; then
    major=15
else
    echo "cannot run PG_CONFIG=$PG_CONFIG" >&2
    exit 1
fi
if [[ $major ]]; then wanted+=("postgresql-$major" "postgresql-server-dev-$major"); fi

case ${1:-} in
test)
    # The core packages bring no service.
    wanted+=(dpkg-dev openssl mariadb-server-core mariadb-client-core)
    if [[ $major ]]; then wanted+=("postgresql-$major-cron" "postgresql-$major-mysql-fdw"); fi
    ;;
stores)
    # The libraries of the servers that store_servers.sh unpacks.
    wanted+=(openssl openssh-client libnss-wrapper libwrap0
        libhiredis0.14 libmemcached11 libmemcachedutil2 libpcre2-posix3 libsodium23 libevent-2.1-7 libc-ares2)
    command -v npm >/dev/null || wanted+=(npm)
    ;;
package) wanted+=(dpkg-dev) ;;
lint) wanted+=(shellcheck) ;;
esac

missing=()
for package in "${wanted[@]}"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

echo "About to install with apt-get: ${missing[*]}"
if [[ " ${missing[*]} " == *" postgresql-$major "* ]]; then
    echo "Debian gives a new server an empty cluster of its own, which nothing here uses."
fi
as_root apt-get update -qq
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
