# shellcheck shell=bash
# Installs the other brokers that tools/compare and tests/interop/brokers/run start.
# shellcheck source=emu/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../emu/setup.sh"
# shellcheck source=tests/harness/setup.sh
source "$HIGHBAR_ROOT/tests/harness/setup.sh"

RABBITMQ_VERSION=4.2
ARTEMIS_VERSION=2.40.0
# Only their programs, so that nothing else in their folders shadows a tool that the build uses.
PEER_PROGRAMS=$HIGHBAR_ROOT/target/peers

# fetch_artemis FOLDER
fetch_artemis() {
    have mvn || ensure_packages maven
    say "installing Apache Artemis $ARTEMIS_VERSION from Maven"
    (cd "$1" && download mvn --batch-mode --quiet "${MAVEN_COPY%:*}:copy" "-DoutputDirectory=$1" \
        "-Dartifact=org.apache.activemq:apache-artemis:$ARTEMIS_VERSION:tar.gz:bin") &&
        tar --extract --file "$1"/*.tar.gz --directory "$1" --strip-components=1 &&
        rm "$1"/*.tar.gz
}

ensure_rabbitmq_and_artemis() {
    # Debian's RabbitMQ is older than its native support for AMQP 1.0.
    local artemis rabbitmq=$HIGHBAR_CACHE/rabbitmq-$RABBITMQ_VERSION
    if [ ! -x "$rabbitmq/bin/rabbitmq-server" ]; then
        say "installing RabbitMQ from conda-forge in $rabbitmq"
        from_conda_forge "$rabbitmq" "rabbitmq-server=$RABBITMQ_VERSION" ||
            die "could not install RabbitMQ; that needs micromamba"
    fi
    ensure_rust
    ensure_packages libqpid-proton11-dev libaio1
    have java || ensure_packages default-jre-headless
    artemis=$(once "$HIGHBAR_CACHE/artemis-$ARTEMIS_VERSION" fetch_artemis)
    mkdir -p "$PEER_PROGRAMS"
    ln -sf "$rabbitmq"/bin/{erl,epmd,rabbitmq-server} "$artemis/bin/artemis" "$PEER_PROGRAMS"
}
