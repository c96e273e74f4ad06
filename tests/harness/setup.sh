# shellcheck shell=bash
# Fetches and builds the clients that other projects publish. Source it after emu/setup.sh.
# Each function does nothing if its work is already done.

MAVEN_COPY=org.apache.maven.plugins:maven-dependency-plugin:2.8:copy-dependencies
# These JVMs live for seconds, too short for the optimising compiler or a parallel collector to pay.
JAVA_OPTIONS=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC)

# digest FILE...
digest() {
    cat "$@" | sha256sum | cut -c 1-16
}

# once FOLDER COMMAND...: has COMMAND fill the folder that is added to its arguments, unless an
# earlier or a parallel run has. Prints FOLDER.
once() (
    mkdir -p "$(dirname "$1")"
    exec 9>"$1.lock"
    flock 9
    if [ ! -d "$1" ]; then
        rm -rf "$1.new"
        mkdir "$1.new"
        "${@:2}" "$1.new" >&2 || die "could not make $1"
        mv "$1.new" "$1"
    fi
    echo "$1"
)

# unpack_package PACKAGE FOLDER
unpack_package() {
    say "unpacking Debian's $1"
    need_apt "$1"
    (cd "$2" && download apt-get -qq download "$1") && dpkg-deb --extract "$2"/*.deb "$2"
}

# unpacked PACKAGE: prints a folder with its files. Installing it would start a service.
unpacked() {
    once "$HIGHBAR_CACHE/$1" unpack_package "$1"
}

# fetch_jars POM FOLDER
fetch_jars() {
    have mvn || ensure_packages maven
    say "fetching the Java libraries that $1 names"
    MAVEN_OPTS="${JAVA_OPTIONS[*]} ${MAVEN_OPTS:-}" \
        download mvn --batch-mode --quiet --file "$1" "$MAVEN_COPY" "-DoutputDirectory=$2"
}

# jars POM: prints a folder with the libraries that POM names.
jars() {
    have javac || ensure_packages default-jdk-headless
    once "$HIGHBAR_CACHE/jars-$(digest "$1")" fetch_jars "$1"
}

# java_class_path FOLDER: compiles FOLDER/*.java, with any warning as an error, and prints a class
# path to run them with. Their libraries are those of FOLDER/pom.xml, or else the JMS tests'.
java_class_path() {
    local pom=$1/pom.xml libraries classes
    [ -f "$pom" ] || pom=$HIGHBAR_ROOT/tests/interop/jms/pom.xml
    libraries="$(jars "$pom")/*" || return
    classes=$(once "$HIGHBAR_ROOT/target/java/$(digest "$pom" "$1"/*.java)" \
        javac "${JAVA_OPTIONS[@]/#/-J}" -Xlint:all -Werror -encoding UTF-8 -cp "$libraries" \
        "$1"/*.java -d) || return
    echo "$classes:$libraries"
}

# ensure_node_modules FOLDER
ensure_node_modules() {
    have npm || ensure_packages nodejs npm
    local installed=$1/node_modules/.package-lock.json
    [ -f "$installed" ] && [ ! "$1/package-lock.json" -nt "$installed" ] && return 0
    say "installing the npm packages of $1"
    download npm ci --prefix "$1" --silent --ignore-scripts --no-audit --no-fund
}

# cargo_fe2o3 SUBCOMMAND [ARGUMENT...]
cargo_fe2o3() {
    ensure_packages libssl-dev pkg-config
    cargo "$1" --locked --manifest-path "$HIGHBAR_ROOT/tests/interop/fe2o3/Cargo.toml" \
        --target-dir "$HIGHBAR_ROOT/target/fe2o3" "${@:2}"
}

ensure_browser() {
    have chromium || ensure_packages chromium-headless-shell
}

# unpack_promtool FOLDER: from Debian's package, which would start a server if it were installed.
unpack_promtool() {
    say "unpacking promtool from Debian's prometheus package"
    need_apt prometheus
    (cd "$1" && download apt-get -qq download prometheus) &&
        dpkg-deb --fsys-tarfile "$1"/*.deb | tar -x -C "$1" ./usr/bin/promtool && rm "$1"/*.deb
}

promtool_path() {
    local folder
    command -v promtool && return 0
    folder=$(once "$HIGHBAR_CACHE/promtool" unpack_promtool) && echo "$folder/usr/bin/promtool"
}

# All that tests/interop/clients runs, so that no test spends its patience on a download or a build.
ensure_clients() {
    ensure_packages libqpid-proton11-dev python3-qpid-proton libsasl2-modules
    local folder
    for folder in tests/interop/{jms,spring} examples/java; do
        java_class_path "$HIGHBAR_ROOT/$folder" >/dev/null
    done
    for folder in tests/interop/node examples/javascript; do
        ensure_node_modules "$HIGHBAR_ROOT/$folder"
    done
    cargo_fe2o3 test --no-run
}
