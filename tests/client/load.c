/* Sends or receives numbered messages over AMQP 1.0. All protocol work is Qpid Proton's, so this
 * shares no code with Highbar and works with any broker.
 *
 *   load send|receive port=N address=A [count=N] [first=N] [size=N] [window=N] [durable=0|1]
 *        [drain=0|1] [seconds=N] [user=U password=P]
 *
 * It connects to 127.0.0.1 only, and prints one line of JSON however the run ends. "runs" lists
 * [first, end) ranges of the numbers that were accepted (sorted) or that arrived (in that order):
 * judging them is the caller's job. With drain=1 a receiver also stops once the queue is empty.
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
#include <sys/socket.h>
#include <time.h>

#include <proton/connection_driver.h>
#include <proton/engine.h>
#include <proton/message.h>
#include <proton/sasl.h>

enum { RUNS_MAX = 1 << 16, LATENCIES_MAX = 1 << 20, ENVELOPE_BYTES_MAX = 256, POLL_MS = 100 };

typedef struct {
    bool sending;
    const char *address, *user, *password;
    uint64_t port, count, first, size, window, durable, drain, seconds;
} Plan;

typedef struct {
    Plan plan;
    pn_connection_driver_t driver;
    pn_link_t *link;
    pn_message_t *message;
    char *encoded; /* One whole message; a sender rewrites its tail, which is the body. */
    size_t encoded_bytes;
    char *expected;
    uint64_t started, finished, refused, corrupt;
    uint64_t runs[RUNS_MAX][2];
    size_t run_count;
    uint64_t latencies_ns[LATENCIES_MAX];
    size_t latency_count;
    uint64_t attached_ns, last_ns;
    bool closing;
    char error[512];
} Load;

static uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static _Noreturn void give_up(const char *cause, const char *detail) {
    fprintf(stderr, "load: %s: %s\n", cause, detail);
    exit(2);
}

static void note_error(Load *load, const char *name, const char *text) {
    if (!load->error[0]) {
        snprintf(load->error, sizeof load->error, "%s: %s", name, text ? text : "");
    }
}

static void note_condition(Load *load, pn_condition_t *condition) {
    if (pn_condition_is_set(condition)) {
        note_error(load, pn_condition_get_name(condition), pn_condition_get_description(condition));
    }
}

static void note_number(Load *load, uint64_t number) {
    if (load->run_count > 0 && load->runs[load->run_count - 1][1] == number) {
        load->runs[load->run_count - 1][1]++;
    } else if (load->run_count < RUNS_MAX) {
        load->runs[load->run_count][0] = number;
        load->runs[load->run_count++][1] = number + 1;
    } else {
        note_error(load, "load", "too many breaks in the numbering");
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
        const uint64_t tag[2] = {plan->first + load->started++, now_ns()};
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
    load->last_ns = now_ns();
    if (pn_delivery_remote_state(delivery) == PN_ACCEPTED) {
        note_confirmed(load, tag[0]);
        load->latencies_ns[load->latency_count++ % LATENCIES_MAX] = load->last_ns - tag[1];
    } else {
        load->refused++;
        note_condition(load, pn_disposition_condition(pn_delivery_remote(delivery)));
        note_error(load, "load", "a message was not accepted");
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
        if (memcmp(body.start, load->expected, body.size) == 0) {
            note_number(load, number);
            return;
        }
    }
    load->corrupt++;
}

static void take_messages(Load *load) {
    for (pn_delivery_t *delivery; (delivery = pn_link_current(load->link));) {
        const size_t room = load->plan.size + ENVELOPE_BYTES_MAX - load->encoded_bytes;
        if (pn_delivery_aborted(delivery) || pn_delivery_pending(delivery) > room) {
            note_error(load, "load", "a message was aborted or too long");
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
        load->last_ns = now_ns();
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
    if (load->closing || !load->attached_ns) {
        return;
    }
    if (!load->plan.sending) {
        take_messages(load);
    }
    if (load->finished == load->plan.count) {
        finish(load);
    } else if (!load->closing) {
        (load->plan.sending ? send_messages : grant_credit)(load);
    }
}

static void handle_event(Load *load, pn_event_t *event) {
    pn_connection_t *connection = load->driver.connection;
    switch (pn_event_type(event)) {
    case PN_LINK_REMOTE_OPEN:
        load->last_ns = load->attached_ns = now_ns();
        return;
    case PN_DELIVERY:
        if (load->plan.sending) {
            take_outcome(load, pn_event_delivery(event));
        }
        return;
    case PN_TRANSPORT_CLOSED:
        note_condition(load, pn_transport_condition(load->driver.transport));
        break;
    case PN_LINK_REMOTE_CLOSE:
    case PN_LINK_REMOTE_DETACH:
    case PN_SESSION_REMOTE_CLOSE:
    case PN_CONNECTION_REMOTE_CLOSE:
        note_condition(load, pn_link_remote_condition(load->link));
        note_condition(load, pn_session_remote_condition(pn_link_session(load->link)));
        note_condition(load, pn_connection_remote_condition(connection));
        pn_connection_close(connection);
        break;
    default:
        return;
    }
    if (!load->closing) {
        note_error(load, "load", "the broker ended the run");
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
    pn_terminus_set_address(queue, plan->address);
    pn_link_set_snd_settle_mode(load->link, PN_SND_UNSETTLED);
    pn_link_open(load->link);
}

static void make_buffers(Load *load) {
    const size_t size = load->plan.size;
    load->message = pn_message();
    load->encoded = malloc(size + ENVELOPE_BYTES_MAX);
    load->expected = calloc(size, 1);
    if (!load->message || !load->encoded || !load->expected) {
        give_up("size", "out of memory");
    }
    if (load->plan.sending) {
        pn_message_set_durable(load->message, load->plan.durable);
        pn_message_set_inferred(load->message, true);
        pn_data_put_binary(pn_message_body(load->message), pn_bytes(size, load->expected));
        load->encoded_bytes = size + ENVELOPE_BYTES_MAX;
        if (pn_message_encode(load->message, load->encoded, &load->encoded_bytes) != 0) {
            give_up("Proton", "cannot encode a message");
        }
    }
}

/* Moves bytes both ways once, waiting only if neither way can move. */
static void exchange(pn_connection_driver_t *driver, int socket) {
    const pn_bytes_t output = pn_connection_driver_write_buffer(driver);
    bool moved = pn_connection_driver_has_event(driver);
    bool blocked = false;
    if (output.size > 0) {
        const ssize_t sent = send(socket, output.start, output.size, MSG_DONTWAIT | MSG_NOSIGNAL);
        blocked = sent < 0 && errno == EAGAIN;
        if (sent >= 0) {
            moved |= pn_connection_driver_write_done(driver, (size_t)sent).size > 0;
        } else if (!blocked) {
            pn_connection_driver_write_close(driver);
        }
    }
    const pn_rwbytes_t input = pn_connection_driver_read_buffer(driver);
    if (!moved && !pn_connection_driver_finished(driver)) {
        struct pollfd wanted = {socket, (input.size ? POLLIN : 0) | (blocked ? POLLOUT : 0), 0};
        poll(&wanted, 1, POLL_MS);
    }
    if (input.size > 0) {
        const ssize_t received = recv(socket, input.start, input.size, MSG_DONTWAIT);
        if (received > 0) {
            pn_connection_driver_read_done(driver, (size_t)received);
        } else if (received == 0 || errno != EAGAIN) {
            pn_connection_driver_close(driver);
        }
    }
}

static void converse(Load *load) {
    const struct sockaddr_in broker = {.sin_family = AF_INET,
                                       .sin_port = htons((uint16_t)load->plan.port),
                                       .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int connection = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(connection, (const struct sockaddr *)&broker, sizeof broker) != 0) {
        note_error(load, "connect", strerror(errno));
        return;
    }
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    const uint64_t deadline_ns = now_ns() + load->plan.seconds * 1000000000;
    for (;;) {
        handle_events(load);
        if (pn_connection_driver_finished(&load->driver)) {
            return;
        }
        const uint64_t time_ns = now_ns();
        if (time_ns > deadline_ns) {
            note_error(load, "load", "out of time");
            return;
        }
        pn_transport_tick(load->driver.transport, (int64_t)(time_ns / 1000000));
        advance(load);
        handle_events(load);
        exchange(&load->driver, connection);
    }
}

static int ascending(const void *left, const void *right) {
    const uint64_t *first = left, *second = right;
    return *first < *second ? -1 : *first != *second;
}

static void report(Load *load) {
    const size_t kept = load->latency_count < LATENCIES_MAX ? load->latency_count : LATENCIES_MAX;
    qsort(load->latencies_ns, kept, sizeof *load->latencies_ns, ascending);
    printf("{\"started\":%" PRIu64 ",\"refused\":%" PRIu64 ",\"corrupt\":%" PRIu64, load->started,
           load->refused, load->corrupt);
    printf(",\"elapsed_ns\":%" PRIu64 ",\"median_ns\":%" PRIu64 ",\"p99_ns\":%" PRIu64,
           load->last_ns - load->attached_ns, load->latencies_ns[kept / 2],
           load->latencies_ns[kept * 99 / 100]);
    printf(",\"runs\":[");
    for (size_t run = 0; run < load->run_count; run++) {
        printf("%s[%" PRIu64 ",%" PRIu64 "]", run ? "," : "", load->runs[run][0],
               load->runs[run][1]);
    }
    printf("],\"error\":\"");
    for (const char *letter = load->error; *letter; letter++) {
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

int main(int count, char **arguments) {
    static Load load;
    if (count < 2 || (strcmp(arguments[1], "send") != 0 && strcmp(arguments[1], "receive") != 0)) {
        give_up("usage", "load send|receive port=N address=A [KEY=VALUE]...");
    }
    load.plan = (Plan){
        .sending = strcmp(arguments[1], "send") == 0,
        .address = text_option(arguments, "address", ""),
        .user = text_option(arguments, "user", NULL),
        .password = text_option(arguments, "password", ""),
        .port = number_option(arguments, "port", "", 1, UINT16_MAX),
        .count = number_option(arguments, "count", "1000", 0, INT64_MAX),
        .first = number_option(arguments, "first", "0", 0, INT64_MAX),
        .size = number_option(arguments, "size", "1024", sizeof(uint64_t), INT32_MAX),
        .window = number_option(arguments, "window", "1000", 1, INT32_MAX),
        .durable = number_option(arguments, "durable", "1", 0, 1),
        .drain = number_option(arguments, "drain", "0", 0, 1),
        .seconds = number_option(arguments, "seconds", "600", 1, 86400),
    };
    make_buffers(&load);
    open_endpoints(&load);
    converse(&load);
    report(&load);
    return load.error[0] || load.corrupt ? 1 : 0;
}
