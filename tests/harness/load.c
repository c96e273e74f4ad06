/* Sends or receives numbered messages over AMQP 1.0. All protocol work is Qpid Proton's, so this
 * shares no code with Highbar and works with any broker.
 *
 *   load send|receive port=N address=A [count=N] [first=N] [size=N] [window=N] [durable=0|1]
 *        [drain=0|1] [seconds=N] [user=U password=P] [connections=N] [pause_us=N] [loopback=N]
 *        [ids=0|1] [groups=N] [mark=N] [queues=N] [due_ms=N spread_ms=N] [selector=S] [consumers=N]
 *
 * It connects only to the N-th loopback address, which by default is 127.0.0.1.
 * It prints one line of JSON however the run ends. "runs" lists
 * [first, end) ranges of the numbers that were accepted (sorted) or that arrived (in that order):
 * judging them is the caller's job. With drain=1 a receiver also stops once the queue is empty.
 *
 * With several connections, number i uses address Ai, has a window of its own, and takes the i-th
 * share of the numbers. None starts until all are attached. pause_us is a sleep before each send.
 * With consumers=N, that many connections share one address, and "runs" is sorted.
 * label_message says what the other options add to a message.
 */
#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

#include <proton/connection_driver.h>
#include <proton/engine.h>
#include <proton/message.h>
#include <proton/sasl.h>

enum { RUNS_MAX = 1 << 16, LATENCIES_MAX = 1 << 20, ENVELOPE_BYTES_MAX = 256, POLL_MS = 100 };
enum { CONNECTIONS_MAX = 10000, ADDRESS_BYTES_MAX = 256, READS_PER_TURN_MAX = 64 };
enum { LABEL_BYTES_MAX = 300, PRIORITIES = 10 };

typedef struct {
    bool sending;
    const char *address, *user, *password, *selector;
    uint64_t port, count, first, size, window, durable, drain, seconds, connections, pause_us;
    uint64_t loopback, ids, groups, mark, queues, due_ms, spread_ms, consumers;
} Plan;

/* One connection. */
typedef struct {
    Plan plan;
    char address[ADDRESS_BYTES_MAX];
    pn_connection_driver_t driver;
    pn_link_t *link;
    pn_message_t *message;
    char *encoded; /* One whole message; a sender rewrites its tail, which is the body. */
    size_t encoded_bytes;
    char *expected;
    uint64_t started, finished;
    uint64_t (*runs)[2];
    size_t run_count;
    bool closing;
} Load;

static struct {
    uint64_t unattached, refused, corrupt, received;
    unsigned char *arrivals; /* With consumers=N, how often each number came. */
    uint64_t latencies_ns[LATENCIES_MAX];
    size_t latency_count;
    uint64_t attached_ns, last_ns;
    char error[512];
} all;

static uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static _Noreturn void give_up(const char *cause, const char *detail) {
    fprintf(stderr, "load: %s: %s\n", cause, detail);
    exit(2);
}

static void note_error(const char *name, const char *text) {
    if (!all.error[0]) {
        snprintf(all.error, sizeof all.error, "%s: %s", name, text ? text : "");
    }
}

static void note_condition(pn_condition_t *condition) {
    if (pn_condition_is_set(condition)) {
        note_error(pn_condition_get_name(condition), pn_condition_get_description(condition));
    }
}

static void note_number(Load *load, uint64_t number) {
    if (load->run_count > 0 && load->runs[load->run_count - 1][1] == number) {
        load->runs[load->run_count - 1][1]++;
    } else if (load->run_count < RUNS_MAX) {
        load->runs[load->run_count][0] = number;
        load->runs[load->run_count++][1] = number + 1;
    } else {
        note_error("load", "too many breaks in the numbering");
    }
}

/* A broker may confirm in any order, so a sender keeps its runs sorted and joined. */
static void note_confirmed(Load *load, uint64_t number) {
    note_number(load, number);
    uint64_t(*runs)[2] = load->runs;
    for (size_t at = load->run_count - 1; at > 0; at--) {
        if (runs[at - 1][0] > runs[at][0]) {
            const uint64_t earlier[2] = {runs[at][0], runs[at][1]};
            memcpy(runs[at], runs[at - 1], sizeof earlier);
            memcpy(runs[at - 1], earlier, sizeof earlier);
        }
        if (runs[at - 1][1] == runs[at][0]) {
            runs[at - 1][1] = runs[at][1];
            memmove(runs + at, runs + at + 1, (--load->run_count - at) * sizeof *runs);
        }
    }
}

/* The first word is the number. Every later one depends on both the number and its own place, so
 * a piece of another message, or of this one moved, shows. */
static void fill_body(char *body, size_t bytes, uint64_t number) {
    const uint64_t step = (2 * number + 1) * 0xd1342543de82ef95u;
    uint64_t word = number;
    size_t at = 0;
    for (; at + sizeof word <= bytes; at += sizeof word, word += step) {
        memcpy(body + at, &word, sizeof word);
    }
    memcpy(body + at, &word, bytes - at);
}

static pn_bytes_t text_bytes(const char *text) {
    return pn_bytes(strlen(text), text);
}

/* Empties a section, and leaves it ready for the one key of its map. */
static pn_data_t *begin_map(pn_data_t *section) {
    pn_data_clear(section);
    pn_data_put_map(section);
    pn_data_enter(section);
    return section;
}

static void encode_message(Load *load) {
    load->encoded_bytes = load->plan.size + ENVELOPE_BYTES_MAX;
    if (pn_message_encode(load->message, load->encoded, &load->encoded_bytes) != 0) {
        give_up("Proton", "cannot encode a message");
    }
}

static void label_message(Load *load, uint64_t number) {
    const Plan *plan = &load->plan;
    char text[LABEL_BYTES_MAX];
    if (plan->ids) {
        snprintf(text, sizeof text, "ID:load-%" PRIu64, number);
        const pn_msgid_t id = {.type = PN_STRING, .u.as_bytes = text_bytes(text)};
        pn_message_set_id(load->message, id);
        snprintf(text, sizeof text, "reply-%" PRIu64, number);
        const pn_msgid_t reply = {.type = PN_STRING, .u.as_bytes = text_bytes(text)};
        pn_message_set_correlation_id(load->message, reply);
    }
    if (plan->groups) {
        snprintf(text, sizeof text, "group-%" PRIu64, number % plan->groups);
        pn_message_set_group_id(load->message, text);
    }
    if (plan->queues) {
        snprintf(text, sizeof text, "%s%" PRIu64, load->address, number % plan->queues);
        pn_message_set_address(load->message, text);
        pn_message_set_priority(load->message, (uint8_t)(number / plan->queues % PRIORITIES));
    }
    if (plan->mark) {
        pn_data_t *map = begin_map(pn_message_properties(load->message));
        pn_data_put_string(map, text_bytes("marked"));
        pn_data_put_bool(map, number % plan->mark == 0);
    }
    if (plan->due_ms) {
        const uint64_t scattered = (number * number * 0x9e3779b97f4a7c15u) >> 32;
        pn_data_t *map = begin_map(pn_message_annotations(load->message));
        pn_data_put_symbol(map, text_bytes("x-opt-delivery-time"));
        pn_data_put_long(map, (int64_t)(plan->due_ms + scattered % (plan->spread_ms + 1)));
    }
    if (plan->ids || plan->groups || plan->queues || plan->mark || plan->due_ms) {
        encode_message(load);
    }
}

static void finish(Load *load) {
    if (!load->closing) {
        load->closing = true;
        /* The broker answers a detach only after it has acted on what came before. */
        pn_link_close(load->link);
    }
}

static void send_messages(Load *load) {
    const Plan *plan = &load->plan;
    while (load->started < plan->count && load->started - load->finished < plan->window &&
           pn_link_credit(load->link) > 0) {
        if (plan->pause_us > 0) {
            nanosleep(&(struct timespec){0, (long)plan->pause_us * 1000}, NULL);
        }
        const uint64_t tag[2] = {plan->first + load->started++, now_ns()};
        label_message(load, tag[0]);
        fill_body(load->encoded + load->encoded_bytes - plan->size, plan->size, tag[0]);
        pn_delivery(load->link, pn_dtag((const char *)tag, sizeof tag));
        pn_link_send(load->link, load->encoded, load->encoded_bytes);
        pn_link_advance(load->link);
    }
}

static void take_outcome(Load *load, pn_delivery_t *delivery) {
    if (!pn_delivery_settled(delivery)) {
        return;
    }
    uint64_t tag[2];
    memcpy(tag, pn_delivery_tag(delivery).start, sizeof tag);
    all.last_ns = now_ns();
    if (pn_delivery_remote_state(delivery) == PN_ACCEPTED) {
        note_confirmed(load, tag[0]);
        all.latencies_ns[all.latency_count++ % LATENCIES_MAX] = all.last_ns - tag[1];
    } else {
        all.refused++;
        note_condition(pn_disposition_condition(pn_delivery_remote(delivery)));
        note_error("load", "a message was not accepted");
        load->plan.count = load->started;
    }
    pn_delivery_settle(delivery);
    load->finished++;
}

static void check_body(Load *load) {
    pn_bytes_t body = {0, NULL};
    if (pn_message_decode(load->message, load->encoded, load->encoded_bytes) == 0) {
        pn_data_t *section = pn_message_body(load->message);
        pn_data_rewind(section);
        pn_data_next(section);
        body = pn_data_get_binary(section);
    }
    if (body.size == load->plan.size) {
        uint64_t number;
        memcpy(&number, body.start, sizeof number);
        fill_body(load->expected, body.size, number);
        const bool is_intact = memcmp(body.start, load->expected, body.size) == 0;
        if (is_intact && !all.arrivals) {
            note_number(load, number);
            return;
        } else if (is_intact && number < load->plan.count && all.arrivals[number]++ == 0) {
            return;
        }
    }
    all.corrupt++;
}

static void take_messages(Load *load) {
    for (pn_delivery_t *delivery; (delivery = pn_link_current(load->link));) {
        const size_t room = load->plan.size + ENVELOPE_BYTES_MAX - load->encoded_bytes;
        if (pn_delivery_aborted(delivery) || pn_delivery_pending(delivery) > room) {
            note_error("load", "a message was aborted or too long");
            finish(load);
            return;
        }
        const ssize_t bytes = pn_link_recv(load->link, load->encoded + load->encoded_bytes, room);
        load->encoded_bytes += bytes > 0 ? (size_t)bytes : 0;
        if (pn_delivery_partial(delivery)) {
            return;
        }
        check_body(load);
        load->encoded_bytes = 0;
        pn_delivery_update(delivery, PN_ACCEPTED);
        pn_delivery_settle(delivery);
        load->finished++;
        all.received++;
        all.last_ns = now_ns();
    }
}

static void grant_credit(Load *load) {
    const Plan *plan = &load->plan;
    const uint64_t held = load->started - load->finished;
    const uint64_t left = plan->count - load->started;
    const uint64_t more = plan->window - held < left ? plan->window - held : left;
    if (!plan->drain) {
        if (held <= plan->window / 2 && more > 0) {
            pn_link_flow(load->link, (int)more);
            load->started += more;
        }
    } else if (held == 0) {
        pn_link_drain(load->link, (int)more);
        load->started += more;
    } else if (pn_link_credit(load->link) == 0) {
        finish(load); /* The broker gave the credit back unused. */
    }
}

static void advance(Load *load) {
    if (load->closing || all.unattached > 0) {
        return;
    }
    if (!load->plan.sending) {
        take_messages(load);
    }
    if ((all.arrivals ? all.received : load->finished) == load->plan.count) {
        finish(load);
    } else if (!load->closing) {
        (load->plan.sending ? send_messages : grant_credit)(load);
    }
}

static void handle_event(Load *load, pn_event_t *event) {
    pn_connection_t *connection = load->driver.connection;
    switch (pn_event_type(event)) {
    case PN_LINK_REMOTE_OPEN:
        all.unattached--;
        all.last_ns = all.attached_ns = now_ns();
        return;
    case PN_DELIVERY:
        if (load->plan.sending) {
            take_outcome(load, pn_event_delivery(event));
        }
        return;
    case PN_TRANSPORT_CLOSED:
        note_condition(pn_transport_condition(load->driver.transport));
        break;
    case PN_LINK_REMOTE_CLOSE:
    case PN_LINK_REMOTE_DETACH:
    case PN_SESSION_REMOTE_CLOSE:
    case PN_CONNECTION_REMOTE_CLOSE:
        note_condition(pn_link_remote_condition(load->link));
        note_condition(pn_session_remote_condition(pn_link_session(load->link)));
        note_condition(pn_connection_remote_condition(connection));
        pn_connection_close(connection);
        break;
    default:
        return;
    }
    if (!load->closing) {
        note_error("load", "the broker ended the run");
        load->closing = true;
    }
}

static void handle_events(Load *load) {
    for (pn_event_t *event; (event = pn_connection_driver_next_event(&load->driver));) {
        handle_event(load, event);
    }
}

static void open_endpoints(Load *load) {
    const Plan *plan = &load->plan;
    pn_connection_t *connection = pn_connection();
    pn_transport_t *transport = pn_transport();
    pn_connection_set_container(connection, "load");
    pn_connection_set_hostname(connection, "127.0.0.1");
    pn_sasl_allowed_mechs(pn_sasl(transport), plan->user ? "PLAIN" : "ANONYMOUS");
    pn_sasl_set_allow_insecure_mechs(pn_sasl(transport), true);
    if (plan->user) {
        pn_connection_set_user(connection, plan->user);
        pn_connection_set_password(connection, plan->password);
    }
    if (pn_connection_driver_init(&load->driver, connection, transport) != 0) {
        give_up("Proton", "cannot make a connection");
    }
    pn_connection_open(connection);
    pn_session_t *session = pn_session(connection);
    pn_session_open(session);
    load->link = (plan->sending ? pn_sender : pn_receiver)(session, "load");
    pn_terminus_t *queue = (plan->sending ? pn_link_target : pn_link_source)(load->link);
    pn_terminus_set_address(queue, plan->queues ? NULL : load->address);
    if (plan->selector) {
        pn_data_t *map = begin_map(pn_terminus_filter(queue));
        pn_data_put_symbol(map, text_bytes("jms-selector"));
        pn_data_put_described(map);
        pn_data_enter(map);
        pn_data_put_symbol(map, text_bytes("apache.org:selector-filter:string"));
        pn_data_put_string(map, text_bytes(plan->selector));
    }
    pn_link_set_snd_settle_mode(load->link, PN_SND_UNSETTLED);
    pn_link_open(load->link);
}

static void make_buffers(Load *load) {
    const size_t size = load->plan.size;
    load->message = pn_message();
    load->encoded = malloc(size + ENVELOPE_BYTES_MAX);
    load->expected = calloc(size, 1);
    load->runs = calloc(RUNS_MAX, sizeof *load->runs);
    if (!load->message || !load->encoded || !load->expected || !load->runs) {
        give_up("size", "out of memory");
    }
    if (load->plan.sending) {
        pn_message_set_durable(load->message, load->plan.durable);
        pn_message_set_inferred(load->message, true);
        pn_data_put_binary(pn_message_body(load->message), pn_bytes(size, load->expected));
        encode_message(load);
    }
}

/* Returns whether it filled the buffer, so that there may be more. */
static bool read_input(pn_connection_driver_t *driver, int socket) {
    const pn_rwbytes_t input = pn_connection_driver_read_buffer(driver);
    if (input.size > 0) {
        const ssize_t received = recv(socket, input.start, input.size, MSG_DONTWAIT);
        if (received > 0) {
            pn_connection_driver_read_done(driver, (size_t)received);
            return (size_t)received == input.size;
        } else if (received == 0 || errno != EAGAIN) {
            pn_connection_driver_close(driver);
        }
    }
    return false;
}

/* Returns whether some is left, which the socket would not take. */
static bool write_output(pn_connection_driver_t *driver, int socket) {
    for (pn_bytes_t output; (output = pn_connection_driver_write_buffer(driver)).size > 0;) {
        const ssize_t sent = send(socket, output.start, output.size, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent >= 0) {
            pn_connection_driver_write_done(driver, (size_t)sent);
        } else if (errno == EAGAIN) {
            return true;
        } else {
            pn_connection_driver_write_close(driver);
        }
    }
    return false;
}

/* Does all that can be done without waiting, and says what to wait for. */
static void serve(Load *load, struct pollfd *socket) {
    pn_connection_driver_t *driver = &load->driver;
    if (socket->revents & ~POLLOUT) {
        /* Proton takes a frame at a time. A poll and an answer for each would measure only us. */
        for (int reads = 1; read_input(driver, socket->fd) && reads < READS_PER_TURN_MAX; reads++) {
            handle_events(load);
            advance(load);
        }
    }
    bool blocked;
    do {
        handle_events(load);
        advance(load);
        handle_events(load);
        blocked = write_output(driver, socket->fd);
    } while (pn_connection_driver_has_event(driver));
    const bool has_room = pn_connection_driver_read_buffer(driver).size > 0;
    socket->events = (short)((has_room ? POLLIN : 0) | (blocked ? POLLOUT : 0));
    if (pn_connection_driver_finished(driver)) {
        socket->fd = -1;
    }
}

static int connect_to(const Plan *plan) {
    const uint32_t host = IN_LOOPBACKNET << 24 | (uint32_t)plan->loopback;
    const struct sockaddr_in broker = {.sin_family = AF_INET,
                                       .sin_port = htons((uint16_t)plan->port),
                                       .sin_addr = {htonl(host)}};
    const int connection = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(connection, (const struct sockaddr *)&broker, sizeof broker) != 0) {
        note_error("connect", strerror(errno));
        return -1;
    }
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return connection;
}

static void converse(Load *loads, const Plan *plan) {
    static struct pollfd sockets[CONNECTIONS_MAX];
    for (size_t at = 0; at < plan->connections; at++) {
        if ((sockets[at].fd = connect_to(plan)) < 0) {
            return;
        }
        serve(&loads[at], &sockets[at]);
    }
    const uint64_t deadline_ns = now_ns() + plan->seconds * 1000000000;
    uint64_t open = plan->connections, tick_ns = 0;
    bool has_begun = false;
    while (open > 0 && (all.unattached == 0 || !all.error[0])) {
        const bool begins = !has_begun && all.unattached == 0;
        poll(sockets, plan->connections, begins ? 0 : POLL_MS);
        has_begun |= begins;
        const uint64_t time_ns = now_ns();
        if (time_ns > deadline_ns) {
            note_error("load", "out of time");
            return;
        }
        const bool ticks = begins || time_ns >= tick_ns;
        tick_ns = ticks ? time_ns + POLL_MS * 1000000 : tick_ns;
        open = 0;
        for (size_t at = 0; at < plan->connections; at++) {
            if (sockets[at].fd >= 0 && ticks) {
                pn_transport_tick(loads[at].driver.transport, (int64_t)(time_ns / 1000000));
            }
            if (sockets[at].fd >= 0 && (ticks || sockets[at].revents)) {
                serve(&loads[at], &sockets[at]);
            }
            open += sockets[at].fd >= 0;
        }
    }
}

static int ascending(const void *left, const void *right) {
    const uint64_t *first = left, *second = right;
    return *first < *second ? -1 : *first != *second;
}

/* Moves the other connections' runs to the first's, and counts what all have started. */
static void gather(Load *loads, size_t count) {
    for (uint64_t number = 0; all.arrivals && number < loads->plan.count; number++) {
        if (all.arrivals[number]) {
            note_number(loads, number);
        }
    }
    for (size_t at = 1; at < count; at++) {
        loads->started += loads[at].started;
        for (size_t run = 0; run < loads[at].run_count; run++) {
            note_number(loads, loads[at].runs[run][0]);
            loads->runs[loads->run_count - 1][1] = loads[at].runs[run][1];
        }
    }
}

static void report(const Load *load) {
    const size_t kept = all.latency_count < LATENCIES_MAX ? all.latency_count : LATENCIES_MAX;
    qsort(all.latencies_ns, kept, sizeof *all.latencies_ns, ascending);
    printf("{\"started\":%" PRIu64 ",\"refused\":%" PRIu64 ",\"corrupt\":%" PRIu64, load->started,
           all.refused, all.corrupt);
    printf(",\"elapsed_ns\":%" PRIu64 ",\"median_ns\":%" PRIu64 ",\"p99_ns\":%" PRIu64,
           all.last_ns - all.attached_ns, all.latencies_ns[kept / 2],
           all.latencies_ns[kept * 99 / 100]);
    printf(",\"runs\":[");
    for (size_t run = 0; run < load->run_count; run++) {
        printf("%s[%" PRIu64 ",%" PRIu64 "]", run ? "," : "", load->runs[run][0],
               load->runs[run][1]);
    }
    printf("],\"error\":\"");
    for (const char *letter = all.error; *letter; letter++) {
        const bool plain = *letter >= ' ' && *letter <= '~' && !strchr("\"\\", *letter);
        printf(plain ? "%c" : "\\u%04x", (unsigned char)*letter);
    }
    printf("\"}\n");
}

static const char *text_option(char **arguments, const char *key, const char *otherwise) {
    const size_t length = strlen(key);
    for (; *arguments; arguments++) {
        if (strncmp(*arguments, key, length) == 0 && (*arguments)[length] == '=') {
            return *arguments + length + 1;
        }
    }
    return otherwise;
}

static uint64_t number_option(char **arguments, const char *key, const char *otherwise,
                              uint64_t least, uint64_t most) {
    const char *text = text_option(arguments, key, otherwise);
    char *end;
    const uint64_t number = strtoull(text, &end, 10);
    if (end == text || *end || number < least || number > most) {
        give_up(key, "missing, or not a number in range");
    }
    return number;
}

static void take_share(Load *load, const Plan *plan, uint64_t at) {
    const uint64_t each = plan->count / plan->connections, over = plan->count % plan->connections;
    load->plan = *plan;
    if (plan->connections == 1 || plan->consumers) {
        snprintf(load->address, sizeof load->address, "%s", plan->address);
    } else {
        load->plan.count = each + (at < over);
        load->plan.first += at * each + (at < over ? at : over);
        snprintf(load->address, sizeof load->address, "%s%" PRIu64, plan->address, at);
    }
}

int main(int count, char **arguments) {
    if (count < 2 || (strcmp(arguments[1], "send") != 0 && strcmp(arguments[1], "receive") != 0)) {
        give_up("usage", "load send|receive port=N address=A [KEY=VALUE]...");
    }
    Plan plan = {
        .sending = strcmp(arguments[1], "send") == 0,
        .address = text_option(arguments, "address", ""),
        .user = text_option(arguments, "user", NULL),
        .password = text_option(arguments, "password", ""),
        .port = number_option(arguments, "port", "", 1, UINT16_MAX),
        .loopback = number_option(arguments, "loopback", "1", 1, 0xfffffe),
        .count = number_option(arguments, "count", "1000", 0, INT64_MAX),
        .first = number_option(arguments, "first", "0", 0, INT64_MAX),
        .size = number_option(arguments, "size", "1024", sizeof(uint64_t), INT32_MAX),
        .window = number_option(arguments, "window", "1000", 1, INT32_MAX),
        .durable = number_option(arguments, "durable", "1", 0, 1),
        .drain = number_option(arguments, "drain", "0", 0, 1),
        .seconds = number_option(arguments, "seconds", "600", 1, 86400),
        .connections = number_option(arguments, "connections", "1", 1, CONNECTIONS_MAX),
        .pause_us = number_option(arguments, "pause_us", "0", 0, 999999),
        .ids = number_option(arguments, "ids", "0", 0, 1),
        .groups = number_option(arguments, "groups", "0", 0, INT64_MAX),
        .mark = number_option(arguments, "mark", "0", 0, INT64_MAX),
        .queues = number_option(arguments, "queues", "0", 0, INT64_MAX),
        .due_ms = number_option(arguments, "due_ms", "0", 0, INT64_MAX),
        .spread_ms = number_option(arguments, "spread_ms", "0", 0, UINT32_MAX),
        .selector = text_option(arguments, "selector", NULL),
        .consumers = number_option(arguments, "consumers", "0", 0, CONNECTIONS_MAX),
    };
    if (plan.consumers) {
        plan.connections = plan.consumers;
        if (!(all.arrivals = calloc(plan.count + 1, 1))) {
            give_up("count", "out of memory");
        }
    }
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    }
    static Load loads[CONNECTIONS_MAX];
    for (size_t at = 0; at < plan.connections; at++) {
        take_share(&loads[at], &plan, at);
        make_buffers(&loads[at]);
        open_endpoints(&loads[at]);
    }
    all.unattached = plan.connections;
    converse(loads, &plan);
    gather(loads, plan.connections);
    report(loads);
    return all.error[0] || all.corrupt ? 1 : 0;
}
