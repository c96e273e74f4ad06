/* The MQI's half of an exchange with another kind of program. */
#include "check.h"

/* Answers two requests from Q. */
CASE(answer_requests) {
    MQHOBJ requests = opened("Q", MQOO_INPUT_SHARED);
    for (int count = 0; count < 2; count++) {
        MQOD od = named("");
        MQPMO pmo = {MQPMO_DEFAULT};
        MQMD wanted = string_md();
        Got got;
        wanted.CodedCharSetId = 1047;
        OK(get, requests, &wanted, MQGMO_WAIT | MQGMO_SYNCPOINT | MQGMO_CONVERT, &got);
        CHECK(got.md.MsgType == MQMT_REQUEST && strcmp(got.text, "\x83\x81\x86\x51") == 0);
        HOLDS(got.md.Format, "MQSTR");
        memcpy(od.ObjectName, got.md.ReplyToQ, MQ_Q_NAME_LENGTH);
        memcpy(od.ObjectQMgrName, got.md.ReplyToQMgr, MQ_Q_MGR_NAME_LENGTH);
        got.md.MsgType = MQMT_REPLY;
        pmo.Options = MQPMO_SYNCPOINT | MQPMO_NEW_MSG_ID;
        if (memcmp(got.md.CorrelId, MQCI_NONE, MQ_CORREL_ID_LENGTH) == 0) {
            memcpy(got.md.CorrelId, got.md.MsgId, MQ_MSG_ID_LENGTH);
        }
        got.text[got.length++] = '\x5A';
        OK(MQPUT1, connection, &od, &got.md, &pmo, got.length, got.text);
        OK(MQCMIT, connection);
    }
}

static void request(const char *reply_queue) {
    MQOD od = named(reply_queue);
    MQHOBJ replies;
    MQMD md = string_md(), wanted = string_md();
    Got got;
    OK(MQOPEN, connection, &od, BOTH_WAYS, &replies);
    PUT(replies, 0, "for someone else");
    md.MsgType = MQMT_REQUEST;
    md.CodedCharSetId = 500;
    memcpy(md.ReplyToQ, od.ObjectName, MQ_Q_NAME_LENGTH);
    OK(put, opened("Q", MQOO_OUTPUT), &md, 0, "\x83\x81\x86\x51");
    memcpy(wanted.CorrelId, md.MsgId, MQ_MSG_ID_LENGTH);
    OK(get, replies, &wanted, MQGMO_WAIT, &got);
    CHECK(strcmp(got.text, "caf\xC3\xA9!") == 0 && got.md.MsgType == MQMT_REPLY);
    HOLDS(got.md.Format, "MQSTR");
}

CASE(make_requests) {
    request("R");
    request("SYSTEM.DEFAULT.MODEL.QUEUE");
}

/* Answers each request on Q where it asks, as any MQ server does. Its argument is how many. */
CASE(serve) {
    MQHOBJ requests = opened("Q", MQOO_INPUT_SHARED);
    for (int count = atoi(arguments[0]); count > 0; count--) {
        MQOD od = named("");
        MQPMO pmo = {MQPMO_DEFAULT};
        Got got;
        OK(get, requests, NULL, MQGMO_WAIT | MQGMO_SYNCPOINT, &got);
        memcpy(od.ObjectName, got.md.ReplyToQ, MQ_Q_NAME_LENGTH);
        memcpy(od.ObjectQMgrName, got.md.ReplyToQMgr, MQ_Q_MGR_NAME_LENGTH);
        memcpy(got.md.CorrelId, got.md.MsgId, MQ_MSG_ID_LENGTH);
        got.md.MsgType = MQMT_REPLY;
        SET(got.md.ReplyToQ, "");
        pmo.Options = MQPMO_SYNCPOINT | MQPMO_NEW_MSG_ID;
        OK(MQPUT1, connection, &od, &got.md, &pmo, got.length, got.text);
        OK(MQCMIT, connection);
    }
}

CASE(ask_another_queue_manager) {
    MQOD od = named("SYSTEM.DEFAULT.MODEL.QUEUE"), far = named("Q");
    MQHOBJ replies;
    MQMD md = string_md(), wanted = string_md();
    MQPMO pmo = {MQPMO_DEFAULT};
    Got got;
    OK(MQOPEN, connection, &od, MQOO_INPUT_AS_Q_DEF, &replies);
    md.MsgType = MQMT_REQUEST;
    memcpy(md.ReplyToQ, od.ObjectName, MQ_Q_NAME_LENGTH);
    SET(far.ObjectQMgrName, "QM2");
    OK(MQPUT1, connection, &far, &md, &pmo, 4, "ping");
    CHECK(pmo.KnownDestCount == 0 && pmo.UnknownDestCount == 1);
    memcpy(wanted.CorrelId, md.MsgId, MQ_MSG_ID_LENGTH);
    OK(get, replies, &wanted, MQGMO_WAIT, &got);
    CHECK(strcmp(got.text, "ping") == 0);
}

/* Q has a message for each form that "order-17" can have in AMQP, after one that names a user. */
CASE(match_an_id_in_every_form) {
    MQHOBJ queue = opened("Q", MQOO_INPUT_SHARED);
    MQMD wanted = string_md();
    Got got;
    memcpy(wanted.CorrelId, "order-17", 8);
    for (int form = 0; form < 3; form++) {
        OK(get, queue, &wanted, 0, &got);
        CHECK(got.text[0] == '0' + form);
    }
    FAILS(MQRC_NO_MSG_AVAILABLE, get, queue, &wanted, 0, &got);
    OK(get, queue, NULL, 0, &got);
    HOLDS(got.md.UserIdentifier, "");
}
