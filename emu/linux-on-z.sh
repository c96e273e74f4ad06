# shellcheck shell=bash
# Builds for Linux on Z. Source it from bash, after setup.sh.

HIGHBAR_ON_Z_DIR=$HIGHBAR_CROSS_DIR/$HIGHBAR_LINUX_ON_Z

# cargo_on_z SUBCOMMAND [ARGUMENT...]: always the same packages, so that cargo gives each crate the
# same features and builds it once. The arguments pick the targets.
cargo_on_z() {
    local packages=(highbar highbar-{hal,amqp,seal,text,runtime,store,queues,broker,admin,front,kernel}
        highbar-{linux,sim,formats,simulation,machines})
    cargo_s390x_linux "$1" --locked "${packages[@]/#/--package=}" "${@:2}"
}

# build_suite_on_z [ARGUMENT...]: builds the scenario suite, and prints its path.
build_suite_on_z() {
    local file
    file=$(cargo_on_z build --message-format=json-render-diagnostics --test machines "$@" |
        grep -oE '/deps/machines-[0-9a-f]+"' | tail -n 1) || die "the suite does not build"
    echo "$HIGHBAR_ON_Z_DIR/debug${file%\"}"
}
