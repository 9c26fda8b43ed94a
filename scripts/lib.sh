# Shared by the scripts beside it: system packages, and a virtual environment from pins.txt.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PATH=$PATH:/usr/sbin:/sbin
# Packages are installed without compiling them, since little of them is ever imported. Let that part be kept.
unset PYTHONDONTWRITEBYTECODE

say() { printf '==> %s\n' "$*" >&2; }
fail() { printf '%s\n' "$*" >&2; exit 1; }
has() { command -v "$1" >/dev/null; }

# install_package WHAT APT_NAME DNF_NAME BREW_NAME
install_package() {
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    if has apt-get; then
        set -- "$1" ${as_root[@]+"${as_root[@]}"} env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2"
    elif has dnf; then
        set -- "$1" ${as_root[@]+"${as_root[@]}"} dnf install -y -q "$3"
    elif has brew; then
        set -- "$1" brew install "$4"
    else
        fail "$1 is missing, and there is no apt-get, dnf or brew to install it with. Install it, then run this again."
    fi
    local what=$1; shift
    has "$1" || fail "$what is missing, and there is no sudo. Have an administrator run: ${*:2}"
    say "$what is missing. Installing it with: $*"
    if has apt-get && [ -z "${apt_updated:-}" ]; then
        ${as_root[@]+"${as_root[@]}"} apt-get update -qq || say "The package lists could not be updated."
        apt_updated=1
    fi
    "$@" >&2 || fail "$what could not be installed. Install it, then run this again."
}

has_postgresql() {
    local server
    for server in /usr/lib/postgresql/*/bin/postgres /usr/pgsql-*/bin/postgres \
        /opt/homebrew/opt/postgresql@*/bin/postgres "$(command -v postgres || true)"; do
        [ -x "$server" ] && [[ $("$server" --version) =~ \)\ (1[5-9]|[2-9][0-9]) ]] && return
    done
    return 1
}

need_postgresql() {
    has_postgresql || install_package PostgreSQL postgresql postgresql-server postgresql@17
    has_postgresql || fail "This system's PostgreSQL is older than 15. Install a newer one, then run this again."
}

find_python() {
    for python in "${PYTHON:-python3}" python3.15; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null && return
    done
    fail "Tollbook needs Python 3.15 or newer. Install it, or name one in PYTHON."
}

# make_venv FOLDER
make_venv() {
    find_python
    "$python" -c 'import ensurepip' 2>/dev/null ||
        install_package "Python's venv module" "$(basename "$python")-venv" python3-pip python
    "$python" -m venv --clear "$1"
}

# pip_install FOLDER ARGUMENTS...
pip_install() {
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile \
        --constraint "$root/pins.txt" "${@:2}"
}

# need_venv NAME [EXTRAS]: puts the checkout's .venv on PATH, installing only if something has changed.
need_venv() {
    local venv=$root/.venv state
    state=$(cat "$root/pins.txt" "$root/pyproject.toml" <(echo "$root") | cksum)
    if [ "$(cat "$venv/installed-$1" 2>/dev/null)" != "$state" ] || ! "$venv/bin/python" -c '' 2>/dev/null; then
        say "Installing the pinned Python packages into $venv"
        "$venv/bin/pip" --version >/dev/null 2>&1 || make_venv "$venv"
        pip_install "$venv" --editable "$root${2:-}"
        echo "$state" >"$venv/installed-$1"
    fi
    PATH=$venv/bin:$PATH
}
