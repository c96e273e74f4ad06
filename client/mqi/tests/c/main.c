/* Runs the case that the first argument names. */
#include <cmqstrc.h>

#include "check.h"

#define CASES_MAX 96

_Thread_local MQLONG completion, reason;
MQHCONN connection;
char **arguments;

static struct {
    const char *name;
    void (*run)(void);
} cases[CASES_MAX];
static int case_count;

void add_case(const char *name, void (*run)(void)) {
    CHECK(case_count < CASES_MAX);
    cases[case_count].name = name;
    cases[case_count++].run = run;
}

void check(int holds, const char *what, const char *file, int line) {
    if (!holds) {
        printf("%s:%d: %s\nthe last call gave %s %s\n", file, line, what, MQCC_STR(completion),
               MQRC_STR(reason));
        exit(1);
    }
}

int is_padded(const char *field, size_t width, const char *text) {
    size_t length = strlen(text);
    while (width > length && field[width - 1] == ' ') width--;
    return width == length && memcmp(field, text, length) == 0;
}

void set_padded(char *field, size_t width, const char *text) {
    CHECK(strlen(text) <= width);
    memset(field, ' ', width);
    memcpy(field, text, strlen(text));
}

MQOD named(const char *queue) {
    MQOD od = {MQOD_DEFAULT};
    SET(od.ObjectName, queue);
    return od;
}

MQMD string_md(void) {
    MQMD md = {MQMD_DEFAULT};
    memcpy(md.Format, MQFMT_STRING, MQ_FORMAT_LENGTH);
    return md;
}

MQHCONN connect_shared(MQLONG options) {
    MQCNO cno = {MQCNO_DEFAULT};
    MQHCONN made;
    cno.Options = options;
    OK(MQCONNX, "", &cno, &made);
    return made;
}

void open_queue(const char *queue, MQLONG options, PMQHOBJ object, PMQLONG code, PMQLONG why) {
    MQOD od = named(queue);
    MQOPEN(connection, &od, options, object, code, why);
}

void put(MQHOBJ object, MQMD *md, MQLONG options, const char *text, PMQLONG code, PMQLONG why) {
    MQMD usual = string_md();
    MQPMO pmo = {MQPMO_DEFAULT};
    pmo.Options = options;
    MQPUT(connection, object, md ? md : &usual, &pmo, (MQLONG)strlen(text), text, code, why);
}

void get(MQHOBJ object, const MQMD *wanted, MQLONG options, Got *got, PMQLONG code, PMQLONG why) {
    MQGMO gmo = {MQGMO_DEFAULT};
    gmo.Options = options;
    gmo.WaitInterval = 60000;
    got->md = wanted ? *wanted : string_md();
    memset(got->text, 0, sizeof got->text);
    MQGET(connection, object, &got->md, &gmo, sizeof got->text - 1, got->text, &got->length, code,
          why);
}

MQHOBJ opened(const char *queue, MQLONG options) {
    MQHOBJ object;
    OK(open_queue, queue, options, &object);
    return object;
}

MQLONG inquired(MQHOBJ object, MQLONG selector) {
    MQLONG value;
    OK(MQINQ, connection, object, 1, &selector, 1, &value, 0, NULL);
    return value;
}

void pause_for(const char *event) {
    printf("%s\n", event);
    fflush(stdout);
    CHECK(getchar() == '\n');
}

int main(int count, char **words) {
    CHECK(count > 1);
    arguments = words + 2;
    for (int index = 0; index < case_count; index++) {
        if (strcmp(cases[index].name, words[1]) != 0) continue;
        int connects_itself = strncmp(words[1], "connect", strlen("connect")) == 0;
        if (!connects_itself) OK(MQCONN, "", &connection);
        cases[index].run();
        if (!connects_itself) OK(MQDISC, &connection);
        return 0;
    }
    printf("there is no case %s\n", words[1]);
    return 1;
}
