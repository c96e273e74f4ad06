/* Qpid Proton's C API against the queue manager at HIGHBAR_URL, which must be on 127.0.0.1. It
 * exits with 1 at the first check that fails. */
#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <proton/connection_driver.h>
#include <proton/engine.h>
#include <proton/message.h>
#include <proton/sasl.h>
#include <proton/ssl.h>

#define CHECK(fact) ((fact) ? (void)0 : fail(#fact, __LINE__))
#define AWAIT(fact)                                                                                \
    while (flush(), !(fact)) receive_bytes(__LINE__)

enum { TEXT_MAX = 4096, DECLARE = 0x31, DISCHARGE = 0x32, DECLARED = 0x33, TRANSACTIONAL = 0x34 };
static const uint64_t SELECTOR = 0x468C00000004;

typedef struct {
    char text[TEXT_MAX];
} Text;

typedef struct {
    char id[32];
    size_t id_bytes;
} Transaction;

static int wire;
static pn_connection_driver_t driver;
static pn_session_t *session;
static pn_link_t *commands, *replies;
static pn_message_t *message; /* The one that was last built or received. */

static _Noreturn void fail(const char *fact, int line) {
    const char *cause = pn_condition_get_description(pn_transport_condition(driver.transport));
    fprintf(stderr, "line %d: not true: %s (%s)\n", line, fact, cause ? cause : "no other error");
    exit(1);
}

static void flush(void) {
    for (;;) {
        while (pn_connection_driver_next_event(&driver)) {}
        pn_bytes_t output = pn_connection_driver_write_buffer(&driver);
        if (output.size == 0) return;
        ssize_t written = send(wire, output.start, output.size, MSG_NOSIGNAL);
        CHECK(written > 0);
        pn_connection_driver_write_done(&driver, (size_t)written);
    }
}

static void receive_bytes(int line) {
    pn_rwbytes_t room = pn_connection_driver_read_buffer(&driver);
    ssize_t count = recv(wire, room.start, room.size, 0);
    if (count <= 0) fail("the connection is open", line);
    pn_connection_driver_read_done(&driver, (size_t)count);
}

static pn_bytes_t bytes_of(const char *text) {
    return pn_bytes(strlen(text), text);
}

static Text unique_name(void) {
    static unsigned count;
    Text name;
    snprintf(name.text, TEXT_MAX, "C.%d.%u", getpid(), count++);
    return name;
}

static void secure(void) {
    const char *certificate = getenv("HIGHBAR_TLS_CERT");
    pn_ssl_domain_t *domain = pn_ssl_domain(PN_SSL_MODE_CLIENT);
    CHECK(!pn_ssl_domain_set_trusted_ca_db(domain, getenv("HIGHBAR_TLS_CA")));
    CHECK(!pn_ssl_domain_set_peer_authentication(domain, PN_SSL_VERIFY_PEER_NAME, NULL));
    if (certificate) {
        CHECK(!pn_ssl_domain_set_credentials(domain, certificate, getenv("HIGHBAR_TLS_KEY"), NULL));
    }
    CHECK(!pn_ssl_init(pn_ssl(driver.transport), domain, NULL));
}

static void connect_to(const char *url) {
    char user[64], password[64];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    address.sin_port = htons((uint16_t)atoi(strrchr(url, ':') + 1));
    pn_connection_driver_init(&driver, NULL, NULL);
    wire = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(wire, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    CHECK(connect(wire, (struct sockaddr *)&address, sizeof address) == 0);
    pn_connection_set_container(driver.connection, "proton-c");
    pn_connection_set_hostname(driver.connection, "localhost");
    if (sscanf(url, "%*[a-z]://%63[^:]:%63[^@]@", user, password) == 2 && strchr(url, '@')) {
        pn_connection_set_user(driver.connection, user);
        pn_connection_set_password(driver.connection, password);
    }
    if (strncmp(url, "amqps:", 6) == 0) secure();
    pn_sasl(driver.transport);
    pn_connection_open(driver.connection);
    session = pn_session(driver.connection);
    pn_session_open(session);
}

static pn_link_t *new_sender(const char *address) {
    pn_link_t *link = pn_sender(session, unique_name().text);
    pn_terminus_set_address(pn_link_target(link), address);
    return link;
}

static pn_link_t *new_receiver(const char *address) {
    pn_link_t *link = pn_receiver(session, unique_name().text);
    pn_terminus_set_address(pn_link_source(link), address);
    return link;
}

static pn_link_t *attach(pn_link_t *link) {
    pn_link_open(link);
    AWAIT(!(pn_link_state(link) & PN_REMOTE_UNINIT));
    return link;
}

static void detach(pn_link_t *link) {
    pn_link_close(link);
    AWAIT(pn_link_state(link) & PN_REMOTE_CLOSED);
}

static void compose(const char *text) {
    pn_message_clear(message);
    pn_message_set_durable(message, true);
    pn_data_put_string(pn_message_body(message), bytes_of(text));
}

/* Proton has no calls for transactions, so their states are written field by field. */
static void enlist(pn_delivery_t *delivery, const Transaction *transaction, bool accepts) {
    pn_data_t *state = pn_disposition_data(pn_delivery_local(delivery));
    if (accepts) {
        pn_data_fill(state, "[zDL[]]", transaction->id_bytes, transaction->id, PN_ACCEPTED);
    } else {
        pn_data_fill(state, "[z]", transaction->id_bytes, transaction->id);
    }
    pn_delivery_update(delivery, TRANSACTIONAL);
}

/* Sends `message`, in the transaction if there is one, and waits for its outcome. */
static pn_disposition_t *transfer(pn_link_t *sender, const Transaction *transaction) {
    const Text tag = unique_name();
    AWAIT(pn_link_credit(sender) > 0);
    pn_delivery_t *delivery = pn_delivery(sender, bytes_of(tag.text));
    if (transaction) enlist(delivery, transaction, false);
    CHECK(pn_message_send(message, sender, NULL) > 0);
    AWAIT(pn_delivery_settled(delivery));
    return pn_delivery_remote(delivery);
}

static void put_message(const char *address) {
    pn_link_t *sender = attach(new_sender(address));
    CHECK(pn_disposition_type(transfer(sender, NULL)) == PN_ACCEPTED);
    detach(sender);
}

static void put(const char *address, const char *text) {
    compose(text);
    put_message(address);
}

/* Waits for the next delivery, and reads it into `message`. */
static pn_delivery_t *take(pn_link_t *receiver) {
    char encoded[TEXT_MAX];
    AWAIT(pn_link_current(receiver) && !pn_delivery_partial(pn_link_current(receiver)));
    pn_delivery_t *delivery = pn_link_current(receiver);
    ssize_t count = pn_link_recv(receiver, encoded, sizeof encoded);
    CHECK(count > 0 && pn_message_decode(message, encoded, (size_t)count) == 0);
    pn_link_advance(receiver);
    return delivery;
}

static pn_delivery_t *get(pn_link_t *receiver) {
    pn_link_flow(receiver, 1);
    return take(receiver);
}

static void settle(pn_delivery_t *delivery, uint64_t outcome) {
    pn_delivery_update(delivery, outcome);
    pn_delivery_settle(delivery);
    flush();
}

/* `message` as "body:delivery-count". */
static Text shown(void) {
    Text text;
    pn_bytes_t body;
    CHECK(pn_data_scan(pn_message_body(message), "S", &body) == 0);
    unsigned count = pn_message_get_delivery_count(message);
    snprintf(text.text, TEXT_MAX, "%.*s:%u", (int)body.size, body.start, count);
    return text;
}

/* Whether a drain brings just these messages, each shown and followed by a space. */
static bool drains(pn_link_t *receiver, const char *expected) {
    pn_link_drain(receiver, 100);
    AWAIT(!pn_link_draining(receiver));
    while (pn_link_queued(receiver) > 0) {
        settle(take(receiver), PN_ACCEPTED);
        const Text text = shown();
        size_t length = strlen(text.text);
        if (strncmp(expected, text.text, length) != 0 || expected[length] != ' ') return false;
        expected += length + 1;
    }
    return *expected == '\0';
}

static bool holds(const char *queue, const char *expected) {
    pn_link_t *browser = new_receiver(queue);
    pn_terminus_set_distribution_mode(pn_link_source(browser), PN_DIST_MODE_COPY);
    bool matches = drains(attach(browser), expected);
    detach(browser);
    return matches;
}

static Text define(const char *attributes) {
    const Text name = unique_name();
    Text command;
    snprintf(command.text, TEXT_MAX, "DEFINE QLOCAL(%.48s) %s", name.text, attributes);
    compose(command.text);
    transfer(commands, NULL);
    get(replies);
    CHECK(strstr(shown().text, "\"outcome\":\"ok\""));
    return name;
}

static void each_outcome_has_its_effect_in_any_order(void) {
    const Text queue = define("");
    const char *texts[] = {"accepted", "rejected", "released", "failed"};
    pn_link_t *receiver = attach(new_receiver(queue.text));
    pn_delivery_t *held[4];
    for (size_t at = 0; at < 4; at++) {
        put(queue.text, texts[at]);
        held[at] = get(receiver);
    }
    pn_disposition_set_failed(pn_delivery_local(held[3]), true);
    settle(held[3], PN_MODIFIED);
    settle(held[1], PN_REJECTED);
    settle(held[2], PN_RELEASED);
    settle(held[0], PN_ACCEPTED);
    detach(receiver);
    CHECK(holds(queue.text, "released:0 failed:1 "));
}

static void a_drain_takes_what_browsing_left_and_leaves_no_credit(void) {
    const Text queue = define("");
    put(queue.text, "a");
    put(queue.text, "b");
    CHECK(holds(queue.text, "a:0 b:0 "));
    pn_link_t *receiver = attach(new_receiver(queue.text));
    CHECK(drains(receiver, "a:0 b:0 "));
    CHECK(drains(receiver, ""));
    put(queue.text, "late");
    CHECK(holds(queue.text, "late:0 "));
}

static Transaction declare(pn_link_t *coordinator) {
    pn_message_clear(message);
    pn_data_fill(pn_message_body(message), "DL[]", (uint64_t)DECLARE);
    pn_disposition_t *outcome = transfer(coordinator, NULL);
    pn_bytes_t id;
    CHECK(pn_disposition_type(outcome) == DECLARED);
    CHECK(pn_data_scan(pn_disposition_data(outcome), "[z]", &id) == 0);
    Transaction transaction = {.id_bytes = id.size};
    CHECK(id.size <= sizeof transaction.id);
    memcpy(transaction.id, id.start, id.size);
    return transaction;
}

static void discharge(pn_link_t *coordinator, const Transaction *it, bool fails) {
    pn_message_clear(message);
    pn_data_t *body = pn_message_body(message);
    pn_data_fill(body, "DL[zo]", (uint64_t)DISCHARGE, it->id_bytes, it->id, fails);
    CHECK(pn_disposition_type(transfer(coordinator, NULL)) == PN_ACCEPTED);
}

static void a_move_is_undone_by_rollback_and_made_by_commit(void) {
    const Text from = define(""), to = define("");
    put(from.text, "a");
    pn_link_t *receiver = attach(new_receiver(from.text)), *sender = attach(new_sender(to.text));
    pn_link_t *coordinator = new_sender(NULL);
    pn_terminus_set_type(pn_link_target(coordinator), PN_COORDINATOR);
    attach(coordinator);
    for (int fails = 1; fails >= 0; fails--) {
        const Transaction transaction = declare(coordinator);
        pn_delivery_t *delivery = get(receiver);
        enlist(delivery, &transaction, true);
        pn_delivery_settle(delivery);
        compose("moved");
        CHECK(pn_disposition_type(transfer(sender, &transaction)) == TRANSACTIONAL);
        discharge(coordinator, &transaction, fails);
        CHECK(holds(from.text, fails ? "a:1 " : ""));
        CHECK(holds(to.text, fails ? "" : "moved:0 "));
    }
}

static void a_selector_picks_by_property(void) {
    const Text queue = define("");
    put(queue.text, "plain");
    compose("red");
    pn_data_fill(pn_message_properties(message), "{SS}", "colour", "red");
    put_message(queue.text);
    pn_link_t *receiver = new_receiver(queue.text);
    pn_data_t *filter = pn_terminus_filter(pn_link_source(receiver));
    pn_data_fill(filter, "{sDLS}", "selector", SELECTOR, "colour LIKE 'r%'");
    CHECK(drains(attach(receiver), "red:0 "));
    CHECK(holds(queue.text, "plain:0 "));
}

static void a_reply_reaches_a_dynamic_queue_by_the_anonymous_relay(void) {
    pn_link_t *receiver = new_receiver(NULL);
    pn_terminus_set_dynamic(pn_link_source(receiver), true);
    const char *address = pn_terminus_get_address(pn_link_remote_source(attach(receiver)));
    compose("reply");
    pn_message_set_address(message, address);
    put_message(NULL);
    CHECK(drains(receiver, "reply:0 "));
}

static void refusals_are_readable(void) {
    pn_link_t *lost = attach(new_sender("MISSPELT"));
    AWAIT(pn_link_state(lost) & PN_REMOTE_CLOSED);
    CHECK(strstr(pn_condition_get_description(pn_link_remote_condition(lost)), "2085"));
    pn_link_close(lost);
    const Text full = define("MAXDEPTH(1)");
    put(full.text, "a");
    pn_disposition_t *outcome = transfer(attach(new_sender(full.text)), NULL);
    CHECK(pn_disposition_type(outcome) == PN_REJECTED);
    CHECK(strstr(pn_condition_get_description(pn_disposition_condition(outcome)), "2053"));
}

int main(void) {
    const char *url = getenv("HIGHBAR_URL");
    if (!url) return 2;
    message = pn_message();
    connect_to(url);
    replies = attach(new_receiver("$admin"));
    commands = attach(new_sender("$admin"));
    each_outcome_has_its_effect_in_any_order();
    a_drain_takes_what_browsing_left_and_leaves_no_credit();
    a_move_is_undone_by_rollback_and_made_by_commit();
    a_selector_picks_by_property();
    a_reply_reaches_a_dynamic_queue_by_the_anonymous_relay();
    refusals_are_readable();
    pn_connection_close(driver.connection);
    AWAIT(pn_connection_state(driver.connection) & PN_REMOTE_CLOSED);
    return 0;
}
