/* Connecting, reconnecting, threads and forks. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define THREADS 4
#define MESSAGES_EACH 50

/* Its arguments are a CONNAME that answers, and one that does not. */
CASE(connect_by_definition_or_environment) {
    struct {
        MQCNO cno;
        MQCD cd;
    } both = {{MQCNO_DEFAULT}, {MQCD_CLIENT_CONN_DEFAULT}};
    MQHCONN again;
    char text[MQ_CONN_NAME_LENGTH];
    FAILS(MQRC_Q_MGR_NAME_ERROR, MQCONN, "QM2", &connection);
    CHECK(connection == MQHC_UNUSABLE_HCONN);
    OK(MQCONN, "QM1", &connection);
    WARNS(MQRC_ALREADY_CONNECTED, MQCONN, "QM1", &again);
    CHECK(again == connection);
    OK(MQDISC, &connection);

    both.cno.Version = MQCNO_VERSION_2;
    both.cno.ClientConnOffset = sizeof both.cno;
    SET(both.cd.ConnectionName, arguments[1]);
    FAILS(MQRC_HOST_NOT_AVAILABLE, MQCONNX, "", &both.cno, &connection);
    snprintf(text, sizeof text, "%s,%s", arguments[1], arguments[0]);
    SET(both.cd.ConnectionName, text);
    OK(MQCONNX, "*", &both.cno, &connection);
    OK(MQDISC, &connection);
    SET(both.cd.SecurityExit, "exit(entry)");
    FAILS(MQRC_CD_ERROR, MQCONNX, "", &both.cno, &connection);
    both.cno.Options = MQCNO_SERIALIZE_CONN_TAG_Q_MGR;
    FAILS(MQRC_OPTIONS_ERROR, MQCONNX, "", &both.cno, &connection);

    snprintf(text, sizeof text, "SYSTEM.DEF.AMQP/TCP/%s", arguments[0]);
    CHECK(setenv("MQSERVER", text, 1) == 0 && unsetenv("HIGHBAR_URL") == 0);
    OK(MQCONN, "QM1", &connection);
    OK(MQDISC, &connection);
    CHECK(setenv("HIGHBAR_URL", "nonsense", 1) == 0);
    FAILS(MQRC_ENVIRONMENT_ERROR, MQCONN, "", &connection);
}

CASE(connect_with_a_limit_on_the_length_of_messages) {
    MQCNO cno = {MQCNO_DEFAULT};
    MQCD cd = {MQCD_CLIENT_CONN_DEFAULT};
    Got got;
    OK(MQCONN, "", &connection);
    PUT(opened("Q", MQOO_OUTPUT), 0, "12345");
    cno.Version = MQCNO_VERSION_2;
    cno.Options = MQCNO_HANDLE_SHARE_BLOCK;
    cno.ClientConnPtr = &cd;
    cd.MaxMsgLength = 4;
    SET(cd.ConnectionName, arguments[0]);
    OK(MQCONNX, "", &cno, &connection);
    MQHOBJ queue = opened("Q", BOTH_WAYS);
    FAILS(MQRC_DATA_LENGTH_ERROR, put, queue, NULL, 0, "12345");
    FAILS(MQRC_DATA_LENGTH_ERROR, get, queue, NULL, 0, &got);
    PUT(queue, 0, "1234");
    CHECK(inquired(queue, MQIA_CURRENT_Q_DEPTH) == 2);
}

/* Its argument is a table that lists the server under its name, QM1, and under ANY. */
CASE(connect_by_a_table) {
    MQCNO cno = {MQCNO_DEFAULT};
    cno.Version = MQCNO_VERSION_6;
    cno.CCDTUrlPtr = arguments[0];
    cno.CCDTUrlLength = (MQLONG)strlen(arguments[0]);
    FAILS(MQRC_Q_MGR_NAME_ERROR, MQCONNX, "ANY", &cno, &connection);
    OK(MQCONNX, "*ANY", &cno, &connection);
    OK(MQDISC, &connection);

    CHECK(setenv("MQCCDTURL", arguments[0], 1) == 0 && unsetenv("HIGHBAR_URL") == 0);
    FAILS(MQRC_Q_MGR_NAME_ERROR, MQCONN, "QM2", &connection);
    OK(MQCONN, "QM1", &connection);
    OK(MQDISC, &connection);
    CHECK(setenv("MQCCDTURL", "file:///dev/null/absent", 1) == 0);
    FAILS(MQRC_CCDT_URL_ERROR, MQCONN, "QM1", &connection);
}

static void *put_and_get(void *unused) {
    MQHOBJ queue = opened("Q", BOTH_WAYS);
    for (int count = 0; count < MESSAGES_EACH; count++) {
        MQMD md = string_md();
        MQHCONN own = count % 10 ? MQHC_UNUSABLE_HCONN : connect_shared(MQCNO_HANDLE_SHARE_NONE);
        Got got;
        OK(put, queue, &md, 0, "mine");
        OK(get, queue, &md, 0, &got);
        CHECK(memcmp(got.md.MsgId, md.MsgId, sizeof md.MsgId) == 0);
        if (own != MQHC_UNUSABLE_HCONN) OK(MQDISC, &own);
    }
    return unused;
}

static void *wait_for_a_message(void *queue) {
    Got got;
    do get(*(MQHOBJ *)queue, NULL, MQGMO_WAIT, &got, &completion, &reason);
    while (reason == MQRC_CALL_IN_PROGRESS);
    CHECK(completion == MQCC_OK && strcmp(got.text, "at last") == 0);
    return NULL;
}

CASE(connect_once_for_many_threads) {
    pthread_t threads[THREADS];
    connection = connect_shared(MQCNO_HANDLE_SHARE_BLOCK);
    for (int index = 0; index < THREADS; index++) {
        CHECK(pthread_create(&threads[index], NULL, put_and_get, NULL) == 0);
    }
    for (int index = 0; index < THREADS; index++) CHECK(pthread_join(threads[index], NULL) == 0);

    MQHCONN putter = connection;
    connection = connect_shared(MQCNO_HANDLE_SHARE_NO_BLOCK);
    MQHOBJ queue = opened("Q", BOTH_WAYS);
    MQOD od = named("Q");
    MQMD md = string_md();
    MQPMO pmo = {MQPMO_DEFAULT};
    CHECK(pthread_create(threads, NULL, wait_for_a_message, &queue) == 0);
    do {
        usleep(10000);
        MQCMIT(connection, &completion, &reason);
    } while (reason == MQRC_NONE);
    CHECK(reason == MQRC_CALL_IN_PROGRESS);
    OK(MQPUT1, putter, &od, &md, &pmo, 7, "at last");
    CHECK(pthread_join(threads[0], NULL) == 0);
}

CASE(a_forked_child_cannot_use_its_parents_connection) {
    MQHOBJ queue = opened("Q", BOTH_WAYS);
    int status;
    if (fork() == 0) {
        FAILS(MQRC_HCONN_ERROR, put, queue, NULL, 0, "x");
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    IS_EMPTY(queue, 0);
}

static void put_persistent(MQHOBJ queue, MQLONG options, const char *text) {
    MQMD md = string_md();
    md.Persistence = MQPER_PERSISTENT;
    OK(put, queue, &md, options, text);
}

CASE(connect_again_when_the_queue_manager_moves) {
    MQHCONN plain = connect_shared(MQCNO_HANDLE_SHARE_BLOCK);
    connection = connect_shared(MQCNO_RECONNECT_Q_MGR);
    MQHOBJ queue = opened("Q", BOTH_WAYS | MQOO_BROWSE), temporary, none;
    MQOD od = named("SYSTEM.DEFAULT.MODEL.QUEUE");
    Got got;
    OK(MQOPEN, connection, &od, BOTH_WAYS, &temporary);
    put_persistent(queue, 0, "a");
    put_persistent(queue, 0, "b");
    put_persistent(queue, 0, "c");
    GETS(queue, 0, "a");
    GETS(queue, MQGMO_BROWSE_FIRST, "b");
    GETS(queue, MQGMO_SYNCPOINT, "b");
    put_persistent(queue, MQPMO_SYNCPOINT, "lost");
    pause_for("MOVE");

    FAILS(MQRC_CONNECTION_BROKEN, MQOPEN, plain, &od, MQOO_OUTPUT, &none);
    FAILS(MQRC_CONNECTION_BROKEN, MQDISC, &plain);
    put_persistent(queue, 0, "d");
    FAILS(MQRC_NO_MSG_UNDER_CURSOR, get, queue, NULL, MQGMO_BROWSE_MSG_UNDER_CURSOR, &got);
    GETS(queue, MQGMO_BROWSE_NEXT, "b");
    FAILS(MQRC_BACKED_OUT, get, queue, NULL, MQGMO_SYNCPOINT, &got);
    FAILS(MQRC_BACKED_OUT, MQCMIT, connection);
    GETS(queue, MQGMO_SYNCPOINT, "b");
    GETS(queue, MQGMO_SYNCPOINT, "c");
    GETS(queue, MQGMO_SYNCPOINT, "d");
    OK(MQCMIT, connection);
    IS_EMPTY(queue, 0);
    PUT(temporary, 0, "again");
    GETS(temporary, 0, "again");
    OK(MQDISC, &connection);
}
