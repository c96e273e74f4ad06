/* Opening, closing, inquiring and setting. */
#include "check.h"

CASE(input_is_shared_or_exclusive_as_asked) {
    MQHOBJ first = opened("Q", MQOO_INPUT_EXCLUSIVE), second;
    FAILS(MQRC_OBJECT_IN_USE, open_queue, "Q", MQOO_INPUT_SHARED | MQOO_OUTPUT, &second);
    CHECK(second == MQHO_UNUSABLE_HOBJ);
    opened("Q", MQOO_BROWSE);
    OK(MQCLOSE, connection, &first, MQCO_NONE);
    opened("Q", MQOO_INPUT_AS_Q_DEF);
    FAILS(MQRC_OBJECT_IN_USE, open_queue, "Q", MQOO_INPUT_EXCLUSIVE, &second);
    /* Its DEFSOPT is EXCL. */
    opened("TINY", MQOO_INPUT_SHARED);
    opened("TINY", MQOO_INPUT_SHARED);
    FAILS(MQRC_OBJECT_IN_USE, open_queue, "TINY", MQOO_INPUT_AS_Q_DEF, &second);
}

CASE(a_handle_keeps_its_lock_and_its_cursor_while_gets_are_inhibited) {
    MQHOBJ queue = opened("Q", MQOO_INPUT_EXCLUSIVE | MQOO_BROWSE | MQOO_OUTPUT | MQOO_SET), other;
    Got got;
    PUT(queue, 0, "a");
    PUT(queue, 0, "b");
    GETS(queue, MQGMO_BROWSE_FIRST, "a");
    MQLONG selector = MQIA_INHIBIT_GET, value = MQQA_GET_INHIBITED;
    OK(MQSET, connection, queue, 1, &selector, 1, &value, 0, NULL);
    FAILS(MQRC_GET_INHIBITED, get, queue, NULL, 0, &got);
    FAILS(MQRC_GET_INHIBITED, get, queue, NULL, MQGMO_WAIT, &got);
    FAILS(MQRC_GET_INHIBITED, get, queue, NULL, MQGMO_BROWSE_NEXT, &got);
    FAILS(MQRC_OBJECT_IN_USE, open_queue, "Q", MQOO_INPUT_SHARED, &other);
    value = MQQA_GET_ALLOWED;
    OK(MQSET, connection, queue, 1, &selector, 1, &value, 0, NULL);
    GETS(queue, MQGMO_BROWSE_NEXT, "b");
    GETS(queue, 0, "a");
}

CASE(names_are_resolved_or_refused) {
    MQOD od = named("FAR");
    MQHOBJ object;
    od.Version = MQOD_VERSION_3;
    FAILS(MQRC_OPTION_NOT_VALID_FOR_TYPE, MQOPEN, connection, &od, MQOO_INPUT_SHARED, &object);
    OK(MQOPEN, connection, &od, MQOO_OUTPUT, &object);
    HOLDS(od.ResolvedQName, "THEIRS");
    HOLDS(od.ResolvedQMgrName, "QM2");
    SET(od.ObjectQMgrName, "QM2");
    FAILS(MQRC_OPTION_NOT_VALID_FOR_TYPE, MQOPEN, connection, &od, MQOO_INQUIRE, &object);
    OK(MQOPEN, connection, &od, MQOO_OUTPUT, &object);
    HOLDS(od.ResolvedQName, "FAR");
    HOLDS(od.ResolvedQMgrName, "QM2");
    SET(od.ObjectQMgrName, "QM3");
    FAILS(MQRC_UNKNOWN_REMOTE_Q_MGR, MQOPEN, connection, &od, MQOO_OUTPUT, &object);
    PUT(opened("made-on:demand", BOTH_WAYS), 0, "x");
    GETS(opened("queue://made-on:demand", BOTH_WAYS), 0, "x");
    FAILS(MQRC_UNKNOWN_OBJECT_NAME, open_queue, "q", MQOO_INQUIRE, &object);
    FAILS(MQRC_UNKNOWN_OBJECT_NAME, open_queue, "$admin", MQOO_OUTPUT, &object);
}

CASE(a_temporary_queue_takes_replies_and_goes_with_its_creator) {
    MQOD od = named("SYSTEM.DEFAULT.MODEL.QUEUE"), reply_od = named("");
    MQHOBJ replies, other, requests = opened("Q", BOTH_WAYS);
    MQMD md = string_md(), wanted = string_md();
    MQPMO pmo = {MQPMO_DEFAULT};
    Got request, reply;
    FAILS(MQRC_Q_TYPE_ERROR, MQPUT1, connection, &od, &md, &pmo, 0, NULL);
    SET(od.DynamicQName, "A*B");
    FAILS(MQRC_DYNAMIC_Q_NAME_ERROR, MQOPEN, connection, &od, MQOO_INPUT_AS_Q_DEF, &replies);
    SET(od.DynamicQName, "Q");
    FAILS(MQRC_OBJECT_ALREADY_EXISTS, MQOPEN, connection, &od, MQOO_INPUT_AS_Q_DEF, &replies);
    SET(od.DynamicQName, "MINE.*");
    OK(MQOPEN, connection, &od, MQOO_INPUT_AS_Q_DEF | MQOO_INQUIRE, &replies);
    CHECK(strncmp(od.ObjectName, "MINE.", 5) == 0 && od.ObjectName[5] != '*');
    CHECK(inquired(replies, MQIA_DEFINITION_TYPE) == MQQDT_TEMPORARY_DYNAMIC);
    md.MsgType = MQMT_REQUEST;
    memcpy(md.ReplyToQ, od.ObjectName, sizeof md.ReplyToQ);
    OK(put, requests, &md, 0, "ping");

    OK(get, requests, NULL, 0, &request);
    memcpy(reply_od.ObjectName, request.md.ReplyToQ, MQ_Q_NAME_LENGTH);
    memcpy(reply_od.ObjectQMgrName, request.md.ReplyToQMgr, MQ_Q_MGR_NAME_LENGTH);
    memcpy(request.md.CorrelId, request.md.MsgId, MQ_MSG_ID_LENGTH);
    request.md.MsgType = MQMT_REPLY;
    request.md.Persistence = MQPER_PERSISTENT;
    FAILS(MQRC_PERSISTENT_NOT_ALLOWED, MQPUT1, connection, &reply_od, &request.md, &pmo, 4, "pong");
    request.md.Persistence = MQPER_NOT_PERSISTENT;
    pmo.Options = MQPMO_NEW_MSG_ID | MQPMO_SYNCPOINT;
    OK(MQPUT1, connection, &reply_od, &request.md, &pmo, 4, "pong");
    OK(MQCMIT, connection);

    memcpy(wanted.CorrelId, md.MsgId, MQ_MSG_ID_LENGTH);
    OK(get, replies, &wanted, MQGMO_WAIT, &reply);
    CHECK(strcmp(reply.text, "pong") == 0 && reply.md.MsgType == MQMT_REPLY);
    OK(MQOPEN, connection, &od, MQOO_BROWSE, &other);
    FAILS(MQRC_OPTION_NOT_VALID_FOR_TYPE, MQCLOSE, connection, &other, MQCO_DELETE);
    OK(MQCLOSE, connection, &replies, MQCO_DELETE);
    FAILS(MQRC_Q_DELETED, get, other, NULL, MQGMO_BROWSE_FIRST | MQGMO_WAIT, &reply);
    FAILS(MQRC_Q_DELETED, get, other, NULL, MQGMO_BROWSE_FIRST, &reply);
    OK(MQCLOSE, connection, &other, MQCO_NONE);
}

CASE(a_permanent_dynamic_queue_is_deleted_only_when_asked) {
    MQOD od = named("LASTING");
    MQHOBJ queue, predefined = opened("Q", MQOO_OUTPUT);
    FAILS(MQRC_OPTION_NOT_VALID_FOR_TYPE, MQCLOSE, connection, &predefined, MQCO_DELETE_PURGE);
    SET(od.DynamicQName, "MADE");
    OK(MQOPEN, connection, &od, MQOO_INQUIRE, &queue);
    OK(MQCLOSE, connection, &queue, MQCO_NONE);
    queue = opened("MADE", BOTH_WAYS);
    PUT(queue, 0, "one");
    FAILS(MQRC_Q_NOT_EMPTY, MQCLOSE, connection, &queue, MQCO_DELETE);
    PUT(queue, 0, "two");
    OK(MQCLOSE, connection, &queue, MQCO_DELETE_PURGE);
    FAILS(MQRC_UNKNOWN_OBJECT_NAME, open_queue, "MADE", MQOO_OUTPUT, &queue);
}

CASE(more_queues_can_be_opened_in_turn_than_at_once) {
    MQOD od = named("Q");
    MQMD md = string_md();
    MQPMO pmo = {MQPMO_DEFAULT};
    for (int count = 0; count < 4200; count++) OK(MQPUT1, connection, &od, &md, &pmo, 1, "x");
    CHECK(inquired(opened("Q", MQOO_INQUIRE), MQIA_CURRENT_Q_DEPTH) == 4200);
}

CASE(attributes_are_read_in_the_order_asked) {
    MQHOBJ tiny = opened("TINY", BOTH_WAYS), alias = opened("URGENT", MQOO_INQUIRE), other;
    MQLONG selectors[] = {MQIA_MAX_Q_DEPTH, MQCA_Q_NAME, MQIA_Q_TYPE, MQCA_BASE_Q_NAME};
    MQLONG integers[2] = {0, 77};
    char text[96];
    WARNS(MQRC_INT_ATTR_COUNT_TOO_SMALL, MQINQ, connection, tiny, 3, selectors, 1, integers, 48, text);
    CHECK(integers[0] == 1 && integers[1] == 77 && is_padded(text, 48, "TINY"));
    WARNS(MQRC_CHAR_ATTRS_TOO_SHORT, MQINQ, connection, tiny, 3, selectors, 2, integers, 47, text);
    WARNS(MQRC_SELECTOR_NOT_FOR_TYPE, MQINQ, connection, tiny, 4, selectors, 2, integers, 96, text);
    CHECK(integers[1] == MQQT_LOCAL && text[48] == '*' && text[95] == '*');
    WARNS(MQRC_SELECTOR_NOT_FOR_TYPE, MQINQ, connection, alias, 4, selectors, 2, integers, 96, text);
    CHECK(integers[0] == MQIAV_NOT_APPLICABLE && integers[1] == MQQT_ALIAS);
    CHECK(is_padded(text + 48, 48, "Q"));
    CHECK(inquired(tiny, MQIA_OPEN_INPUT_COUNT) == 1 && inquired(tiny, MQIA_SHAREABILITY) == 1);

    MQOD od = {MQOD_DEFAULT};
    MQLONG name = MQCA_Q_MGR_NAME, program = MQCA_APPL_ID;
    od.ObjectType = MQOT_Q_MGR;
    FAILS(MQRC_OPTION_NOT_VALID_FOR_TYPE, MQOPEN, connection, &od, MQOO_SET, &other);
    OK(MQOPEN, connection, &od, MQOO_INQUIRE, &other);
    OK(MQINQ, connection, other, 1, &name, 0, NULL, 48, text);
    CHECK(is_padded(text, 48, "QM1") && inquired(other, MQIA_MAX_UNCOMMITTED_MSGS) == 20);
    FAILS(MQRC_SELECTOR_ERROR, MQINQ, connection, other, 1, selectors, 2, integers, 0, NULL);
    od.ObjectType = MQOT_PROCESS;
    SET(od.ObjectName, "SERVE");
    OK(MQOPEN, connection, &od, MQOO_INQUIRE, &other);
    WARNS(MQRC_CHAR_ATTRS_TOO_SHORT, MQINQ, connection, other, 1, &program, 0, NULL, 96, text);
    CHECK(is_padded(text, 96, "serve") && inquired(other, MQIA_APPL_TYPE) == MQAT_UNIX);
}

CASE(attributes_are_set_together_or_not_at_all) {
    MQHOBJ queue = opened("Q", BOTH_WAYS | MQOO_SET);
    MQLONG selectors[] = {MQIA_INHIBIT_PUT, MQIA_INHIBIT_GET, MQCA_TRIGGER_DATA, MQIA_TRIGGER_TYPE,
                          MQIA_TRIGGER_CONTROL, MQIA_MAX_Q_DEPTH};
    MQLONG integers[] = {MQQA_PUT_INHIBITED, MQQA_GET_INHIBITED, 9, MQTC_ON, 5};
    MQCHAR64 data, back;
    Got got;
    SET(data, "') MAXDEPTH(0) \"");
    FAILS(MQRC_TRIGGER_TYPE_ERROR, MQSET, connection, queue, 5, selectors, 5, integers, 64, data);
    integers[2] = MQTT_EVERY;
    FAILS(MQRC_SELECTOR_ERROR, MQSET, connection, queue, 6, selectors, 5, integers, 64, data);
    FAILS(MQRC_INT_ATTR_COUNT_ERROR, MQSET, connection, queue, 5, selectors, 3, integers, 64, data);
    FAILS(MQRC_CHAR_ATTR_LENGTH_ERROR, MQSET, connection, queue, 5, selectors, 4, integers, 9, data);
    PUT(queue, 0, "before");
    OK(MQSET, connection, queue, 5, selectors, 4, integers, 64, data);
    FAILS(MQRC_PUT_INHIBITED, put, queue, NULL, 0, "x");
    FAILS(MQRC_GET_INHIBITED, get, queue, NULL, 0, &got);
    FAILS(MQRC_GET_INHIBITED, get, queue, NULL, MQGMO_WAIT, &got);
    MQLONG read[4];
    OK(MQINQ, connection, queue, 5, selectors, 4, read, 64, back);
    CHECK(memcmp(read, integers, sizeof read) == 0 && memcmp(data, back, sizeof data) == 0);
    integers[0] = integers[1] = 0;
    OK(MQSET, connection, queue, 2, selectors, 2, integers, 0, NULL);
    GETS(queue, 0, "before");
}
