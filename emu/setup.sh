# shellcheck shell=bash
# Installs what Highbar's scripts need and runs cargo for the s390x targets. Source it from bash.
# Every function does nothing if its work is already done, and reports on standard error.

HIGHBAR_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
HIGHBAR_RUST=$(sed -n 's/^channel = "\(.*\)"$/\1/p' "$HIGHBAR_ROOT/rust-toolchain.toml")
HIGHBAR_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/highbar
# Cross builds set RUSTC_BOOTSTRAP, which would make cargo rebuild the host's build scripts each
# time if the two shared a folder.
HIGHBAR_CROSS_DIR=${HIGHBAR_CROSS_DIR:-$HIGHBAR_ROOT/target/cross}
HIGHBAR_BARE_METAL=s390x-unknown-none-softfloat
HIGHBAR_LINUX_ON_Z=s390x-unknown-linux-gnu
# Without a route to its server rustup hangs rather than fails, so every download has a limit.
HIGHBAR_DOWNLOAD_SECONDS=${HIGHBAR_DOWNLOAD_SECONDS:-600}

# A test inherits these from cargo. Build scripts watch them, so a build that it starts would begin
# again, and so would the next.
unset "${!CARGO_PKG_@}" "${!CARGO_MANIFEST_@}" OUT_DIR

say() {
    printf 'highbar: %s\n' "$*" >&2
}

die() {
    say "$@"
    exit 1
}

have() {
    command -v "$1" >/dev/null 2>&1
}

# Standard input may hold the operator's commands, so no installer gets to read it.
download() {
    timeout --foreground --kill-after=5 "$HIGHBAR_DOWNLOAD_SECONDS" "$@" </dev/null >&2
}

HIGHBAR_JOBS=()
HIGHBAR_JOB_LOGS=()

# in_background COMMAND...: runs a command or a function beside whatever follows.
# await_jobs, which an early exit calls too, shows the output of each and fails if any did.
in_background() {
    local log
    log=$(mktemp)
    # A background job would otherwise be deaf to Ctrl-C.
    (trap - INT QUIT; "$@") </dev/null >"$log" 2>&1 &
    HIGHBAR_JOBS+=($!)
    HIGHBAR_JOB_LOGS+=("$log")
    trap await_jobs EXIT
}

# in_idle_time COMMAND...: the same, on what processor time other work leaves.
in_idle_time() {
    in_background nice -n 19 "$@"
}

await_jobs() {
    local index status=0
    trap - EXIT
    for index in "${!HIGHBAR_JOBS[@]}"; do
        wait "${HIGHBAR_JOBS[index]}" || status=$?
        cat "${HIGHBAR_JOB_LOGS[index]}" >&2
        rm "${HIGHBAR_JOB_LOGS[index]}"
    done
    HIGHBAR_JOBS=() HIGHBAR_JOB_LOGS=()
    return "$status"
}

# copy_build FROM TO: starts a folder such as target/debug from the libraries and build scripts of
# another, unless it exists. Builds in the two then neither wait for each other nor begin from cold.
copy_build() {
    [ -d "$1/deps" ] && [ ! -d "$2" ] || return 0
    rm -rf "$2.new"
    mkdir -p "$2.new/deps"
    (
        # Cargo's own lock, so that no file is half written.
        flock 9
        cp -a "$1/.fingerprint" "$1/build" "$2.new"
        find "$1/deps" -maxdepth 1 \( -name '*.d' -o -name '*.rlib' -o -name '*.rmeta' -o -name '*.so' \) \
            -exec cp -a -t "$2.new/deps" {} +
    ) 9>>"$1/.cargo-lock"
    mv "$2.new" "$2"
}

apt_get() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
    if [ "$(id -u)" != 0 ]; then
        command=(sudo "${command[@]}")
    fi
    # Jobs take turns, because apt waits only for the lock on installing, not for the others.
    mkdir -p "$HIGHBAR_CACHE"
    flock --close "$HIGHBAR_CACHE/apt.lock" "${command[@]}" </dev/null >&2
}

# need_apt WHAT: makes sure that WHAT can be installed, and that the package lists are fresh.
need_apt() {
    have apt-get || die "this is not a Debian system; install the equivalent of: $1"
    [ "$(id -u)" = 0 ] || have sudo || die "there is no sudo; as root, run: apt-get install $1"
    if [ -z "${HIGHBAR_APT_UPDATED:-}" ]; then
        apt_get update || say "some package lists could not be updated"
        export HIGHBAR_APT_UPDATED=yes
    fi
}

# ensure_packages DEBIAN_PACKAGE...
ensure_packages() {
    local package missing=()
    for package in "$@"; do
        if [ "$(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
            missing+=("$package")
        fi
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "installing Debian packages: ${missing[*]}"
    need_apt "${missing[*]}"
    apt_get install -y --no-install-recommends "${missing[@]}" ||
        die "could not install: ${missing[*]}"
}

ensure_qemu() {
    have qemu-system-s390x && return 0
    need_apt qemu-system-misc
    # After Debian 12 the emulator moved to a package of its own.
    if apt-cache show qemu-system-s390x 2>/dev/null | grep '^Version:' >/dev/null; then
        ensure_packages qemu-system-s390x
    else
        ensure_packages qemu-system-misc
    fi
}

have_pinned_rust() {
    local version
    version=$(cd "$HIGHBAR_ROOT" && RUSTUP_AUTO_INSTALL=0 timeout 60 rustc --version 2>/dev/null)
    [[ $version == "rustc $HIGHBAR_RUST "* ]]
}

install_rustup() {
    say "installing rustup in ${CARGO_HOME:-$HOME/.cargo}; your shell profile is left alone"
    have curl || ensure_packages curl ca-certificates
    mkdir -p "$HIGHBAR_CACHE"
    local installer=$HIGHBAR_CACHE/rustup-init.sh
    download curl --proto '=https' -fsS --connect-timeout 20 -o "$installer" https://sh.rustup.rs &&
        download sh "$installer" -y --no-modify-path --default-toolchain none
}

# from_conda_forge FOLDER ARGUMENT...
from_conda_forge() {
    have micromamba || return 1
    rm -rf "$1"
    download micromamba create -q -y -c conda-forge -p "$@" || {
        rm -rf "$1"
        return 1
    }
}

# Puts the toolchain that rust-toolchain.toml names on PATH.
ensure_rust() {
    have cc || ensure_packages gcc libc6-dev
    have_pinned_rust && return 0
    local conda_rust=$HIGHBAR_CACHE/rust-$HIGHBAR_RUST
    PATH=$conda_rust/bin:${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    have_pinned_rust && return 0

    if have rustup || install_rustup; then
        say "installing Rust $HIGHBAR_RUST with rustup"
        download rustup toolchain install "$HIGHBAR_RUST" --no-self-update --profile minimal \
            --component clippy,rustfmt,rust-src && have_pinned_rust && return 0
    fi
    if have micromamba; then
        say "installing Rust $HIGHBAR_RUST from conda-forge in $conda_rust"
        from_conda_forge "$conda_rust" "rust=$HIGHBAR_RUST" && hash -r && have_pinned_rust && return 0
    fi
    die "could not install Rust $HIGHBAR_RUST; install it with rustup and try again"
}

# Rust ships no compiled `core` for bare-metal s390x, so cargo builds it from source.
ensure_rust_src() {
    local library=lib/rustlib/src/rust/library sysroot
    sysroot=$(cd "$HIGHBAR_ROOT" && rustc --print sysroot)
    [ -f "$sysroot/$library/Cargo.lock" ] && return 0

    local copy=$HIGHBAR_CACHE/rust-src-$HIGHBAR_RUST
    # conda-forge goes first, because a machine with micromamba may be one where rustup hangs.
    if [ ! -d "$copy" ] && have micromamba; then
        say "installing rust-src $HIGHBAR_RUST from conda-forge in $copy"
        # The rename keeps a half-made copy from being used, by a later run or a parallel one.
        if from_conda_forge "$copy.$$" --no-deps "rust-src=$HIGHBAR_RUST"; then
            mv -T "$copy.$$" "$copy" 2>/dev/null || rm -rf "$copy.$$"
        fi
    fi
    if [ -f "$copy/$library/Cargo.lock" ]; then
        export __CARGO_TESTS_ONLY_SRC_ROOT=$copy/$library
        return 0
    fi
    say "installing rust-src $HIGHBAR_RUST with rustup"
    download rustup component add --toolchain "$HIGHBAR_RUST" rust-src ||
        die "could not install rust-src: it needs rustup with a network, or micromamba"
}

cargo_cross() (
    cd "$HIGHBAR_ROOT" || exit
    # Flags meant for the host, such as its CPU or linker, would break these builds.
    unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS
    RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR=$HIGHBAR_CROSS_DIR cargo "$@"
)

# cargo_bare_metal SUBCOMMAND [ARGUMENT...]
cargo_bare_metal() {
    ensure_rust_src
    have s390x-linux-gnu-gcc || ensure_packages gcc-s390x-linux-gnu
    # For ring's C code: the same CPU and calling convention as Rust's, and no C library.
    local -x CC_s390x_unknown_none_softfloat=s390x-linux-gnu-gcc
    local -x AR_s390x_unknown_none_softfloat=s390x-linux-gnu-ar
    local -x CFLAGS_s390x_unknown_none_softfloat="-march=z10 -msoft-float -ffreestanding \
        -fno-stack-protector -DRING_CORE_NOSTDLIBINC"
    # A dump finds its callers from the unwind tables. Link-time optimisation would only make
    # a first IPL wait longer.
    CARGO_PROFILE_RELEASE_LTO=false \
        CARGO_TARGET_S390X_UNKNOWN_NONE_SOFTFLOAT_RUSTFLAGS=-Cforce-unwind-tables \
        cargo_cross "$1" --target "$HIGHBAR_BARE_METAL" -Zbuild-std=core,alloc \
        -Zbuild-std-features=compiler-builtins-mem "${@:2}"
}

ensure_linux_on_z_tools() {
    ensure_packages qemu-user gcc-s390x-linux-gnu libc6-dev-s390x-cross
}

# cargo_s390x_linux SUBCOMMAND [ARGUMENT...]: big-endian Linux, with tests run by qemu-s390x.
cargo_s390x_linux() {
    ensure_linux_on_z_tools
    local crate libraries standard=()
    libraries=$(cd "$HIGHBAR_ROOT" && rustc --print target-libdir --target "$HIGHBAR_LINUX_ON_Z")
    # `rustup target add` brings a compiled standard library. Without one, cargo builds it.
    if ! compgen -G "$libraries/libstd-*.rlib" >/dev/null; then
        ensure_rust_src
        standard=(-Zbuild-std)
        # A release aborts on a panic, and cargo leaves that runtime out unless it is named.
        [[ " $* " != *" --release "* ]] || standard=("-Zbuild-std=std,panic_abort")
        # Like the one that rustup brings. Unoptimised, it slows every test under emulation.
        for crate in core alloc std; do
            standard+=("--config=profile.dev.package.$crate."{opt-level=2,debug-assertions=false})
        done
    fi
    CARGO_TARGET_S390X_UNKNOWN_LINUX_GNU_LINKER=s390x-linux-gnu-gcc \
        CARGO_TARGET_S390X_UNKNOWN_LINUX_GNU_RUNNER="qemu-s390x -L /usr/s390x-linux-gnu" \
        cargo_cross "$1" --target "$HIGHBAR_LINUX_ON_Z" "${standard[@]}" "${@:2}"
}
