/* Puts and gets. */
#include "check.h"

CASE(a_descriptor_comes_back_as_it_was_put) {
    MQHOBJ queue = opened("Q", BOTH_WAYS | MQOO_SET_ALL_CONTEXT);
    MQMD md = {MQMD_DEFAULT};
    md.Version = MQMD_VERSION_2;
    md.Report = MQRO_PASS_CORREL_ID | MQRO_EXCEPTION_WITH_DATA;
    md.MsgType = MQMT_APPL_FIRST + 7;
    md.Feedback = MQFB_QUIT;
    md.Encoding = MQENC_S390;
    md.CodedCharSetId = 285;
    md.Priority = 7;
    md.Persistence = MQPER_PERSISTENT;
    md.PutApplType = MQAT_TPF;
    md.MsgFlags = MQMF_SEGMENTATION_ALLOWED;
    memcpy(md.MsgId, "\0\1\2\xFF", 4);
    memcpy(md.CorrelId, "it's text", 9);
    memset(md.AccountingToken, 0xAB, sizeof md.AccountingToken);
    SET(md.Format, "OURS");
    SET(md.ReplyToQ, "R");
    SET(md.ReplyToQMgr, "ELSEWHERE");
    SET(md.UserIdentifier, "ann");
    SET(md.ApplIdentityData, "\xC1\xFF");
    SET(md.PutApplName, "RES0");
    SET(md.PutDate, "19991231");
    SET(md.PutTime, "23595999");
    SET(md.ApplOriginData, "o");
    MQMD before = md, wanted = string_md();
    OK(put, queue, &md, MQPMO_SET_ALL_CONTEXT, "\x80\x81");
    CHECK(memcmp(&md, &before, sizeof md) == 0);
    Got got;
    wanted.Version = MQMD_VERSION_2;
    OK(get, queue, &wanted, 0, &got);
    CHECK(memcmp(&got.md, &md, sizeof md) == 0);
    CHECK(got.length == 2 && strcmp(got.text, "\x80\x81") == 0);
}

CASE(the_queue_supplies_defaults_and_the_library_context) {
    MQHOBJ alias = opened("URGENT", MQOO_OUTPUT), queue = opened("Q", BOTH_WAYS);
    MQMD md = string_md();
    Got got;
    PUT(queue, MQPMO_NO_CONTEXT, "");
    md.Expiry = 6000;
    OK(put, alias, &md, 0, "first");
    OK(get, queue, NULL, 0, &got);
    CHECK(got.md.Priority == 8 && got.md.Persistence == MQPER_PERSISTENT);
    CHECK(got.md.Expiry > 0 && got.md.Expiry <= 6000 && got.md.CodedCharSetId == 1208);
    CHECK(memcmp(md.MsgId, MQMI_NONE, 24) != 0 && memcmp(md.MsgId, got.md.MsgId, 24) == 0);
    CHECK(got.md.PutApplType == MQAT_UNIX && got.md.PutDate[0] == '2');
    CHECK(memcmp(md.PutTime, got.md.PutTime, sizeof md.PutTime) == 0);
    HOLDS(got.md.ReplyToQMgr, "QM1");
    CHECK(md.UserIdentifier[0] != ' ' && memcmp(md.UserIdentifier, got.md.UserIdentifier, 12) == 0);
    OK(get, queue, NULL, 0, &got);
    CHECK(got.length == 0 && got.md.Priority == 0 && got.md.Persistence == MQPER_NOT_PERSISTENT);
    CHECK(got.md.Expiry == MQEI_UNLIMITED && got.md.PutApplType == MQAT_NO_CONTEXT);
    HOLDS(got.md.PutDate, "");

    MQGMO gmo = {MQGMO_DEFAULT};
    MQHOBJ idle = opened("R", MQOO_INPUT_SHARED);
    md.Expiry = 1;
    OK(put, queue, &md, 0, "stale");
    gmo.Options = MQGMO_WAIT;
    gmo.WaitInterval = 300;
    FAILS(MQRC_NO_MSG_AVAILABLE, MQGET, connection, idle, &md, &gmo, 0, NULL, &got.length);
    IS_EMPTY(queue, 0);
}

CASE(context_is_passed_only_as_the_handles_allow) {
    MQHOBJ in = opened("Q", BOTH_WAYS | MQOO_SAVE_ALL_CONTEXT | MQOO_SET_IDENTITY_CONTEXT);
    MQHOBJ out = opened("R", BOTH_WAYS | MQOO_PASS_ALL_CONTEXT);
    MQMD md = string_md();
    MQPMO pmo = {MQPMO_DEFAULT};
    Got got;
    SET(md.UserIdentifier, "bob");
    FAILS(MQRC_NOT_OPEN_FOR_SET_ALL, put, in, &md, MQPMO_SET_ALL_CONTEXT, "x");
    FAILS(MQRC_NOT_OPEN_FOR_SET_IDENT, put, out, &md, MQPMO_SET_IDENTITY_CONTEXT, "x");
    OK(put, in, &md, MQPMO_SET_IDENTITY_CONTEXT, "x");
    md = string_md();
    pmo.Options = MQPMO_PASS_ALL_CONTEXT;
    pmo.Context = out;
    FAILS(MQRC_CONTEXT_HANDLE_ERROR, MQPUT, connection, out, &md, &pmo, 0, NULL);
    pmo.Context = in;
    FAILS(MQRC_CONTEXT_NOT_AVAILABLE, MQPUT, connection, out, &md, &pmo, 0, NULL);
    GETS(in, 0, "x");
    OK(MQPUT, connection, out, &md, &pmo, 0, NULL);
    OK(get, out, NULL, 0, &got);
    HOLDS(got.md.UserIdentifier, "bob");
}

CASE(a_unit_of_work_happens_whole_or_not_at_all) {
    MQHOBJ queue = opened("Q", BOTH_WAYS), tiny = opened("TINY", BOTH_WAYS);
    Got got;
    PUT(queue, MQPMO_SYNCPOINT, "undone");
    PUT(queue, MQPMO_NO_SYNCPOINT, "kept");
    GETS(queue, MQGMO_SYNCPOINT, "kept");
    IS_EMPTY(queue, 0);
    OK(MQBACK, connection);
    OK(get, queue, NULL, MQGMO_SYNCPOINT, &got);
    CHECK(strcmp(got.text, "kept") == 0 && got.md.BackoutCount == 1);

    /* A put that fails leaves the rest of the unit as it was. */
    PUT(tiny, MQPMO_SYNCPOINT, "one");
    FAILS(MQRC_Q_FULL, put, tiny, NULL, MQPMO_SYNCPOINT, "two");
    FAILS(MQRC_MSG_TOO_BIG_FOR_Q, put, tiny, NULL, MQPMO_SYNCPOINT, "eleven long");
    OK(MQCLOSE, connection, &queue, MQCO_NONE);
    OK(MQCMIT, connection);
    OK(MQCMIT, connection);
    queue = opened("Q", BOTH_WAYS);
    IS_EMPTY(queue, 0);
    GETS(tiny, MQGMO_SYNCPOINT_IF_PERSISTENT, "one");
    OK(MQBACK, connection);
    IS_EMPTY(tiny, 0);

    /* MAXUMSGS is 20. */
    for (int count = 0; count < 21; count++) PUT(queue, 0, "many");
    for (int count = 0; count < 20; count++) GETS(queue, MQGMO_SYNCPOINT, "many");
    FAILS(MQRC_SYNCPOINT_LIMIT_REACHED, get, queue, NULL, MQGMO_SYNCPOINT, &got);
    OK(MQDISC, &connection);
    OK(MQCONN, "QM1", &connection);
    CHECK(inquired(opened("Q", MQOO_INQUIRE), MQIA_CURRENT_Q_DEPTH) == 1);
}

CASE(one_handle_finds_messages_by_either_id) {
    MQHOBJ queue = opened("Q", MQOO_INPUT_EXCLUSIVE | MQOO_OUTPUT);
    const char *texts[] = {"a", "b", "c", "d"};
    MQMD sent[4], wanted = string_md();
    Got got;
    for (int index = 0; index < 4; index++) {
        sent[index] = string_md();
        memcpy(sent[index].CorrelId, "o'clock", 7);
        OK(put, queue, &sent[index], index == 3 ? MQPMO_NEW_CORREL_ID : 0, texts[index]);
    }
    memcpy(wanted.CorrelId, sent[3].CorrelId, 24);
    OK(get, queue, &wanted, MQGMO_WAIT, &got);
    CHECK(strcmp(got.text, "d") == 0);
    memcpy(wanted.MsgId, sent[2].MsgId, 24);
    FAILS(MQRC_NO_MSG_AVAILABLE, get, queue, &wanted, 0, &got);
    OK(get, queue, &sent[2], 0, &got);
    CHECK(strcmp(got.text, "c") == 0);

    MQGMO gmo = {MQGMO_DEFAULT};
    gmo.Version = MQGMO_VERSION_2;
    gmo.MatchOptions = MQMO_MATCH_CORREL_ID;
    OK(MQGET, connection, queue, &sent[2], &gmo, 1, got.text, &got.length);
    CHECK(got.text[0] == 'a');
    HOLDS(gmo.ResolvedQName, "Q");
    GETS(queue, 0, "b");
}

CASE(a_selection_string_narrows_every_get) {
    MQHOBJ queue = opened("Q", BOTH_WAYS), chosen;
    MQOD od = named("Q");
    MQMD md = string_md();
    Got got;
    od.Version = MQOD_VERSION_4;
    od.SelectionString.VSPtr = "JMS_IBM_MQMD_Feedback = = 7";
    od.SelectionString.VSLength = MQVS_NULL_TERMINATED;
    FAILS(MQRC_SELECTOR_SYNTAX_ERROR, MQOPEN, connection, &od, MQOO_INPUT_SHARED, &chosen);
    od.SelectionString.VSPtr = "JMS_IBM_MQMD_Feedback = 7";
    OK(MQOPEN, connection, &od, MQOO_INPUT_SHARED, &chosen);
    OK(put, queue, &md, 0, "other");
    FAILS(MQRC_NO_MSG_AVAILABLE, get, chosen, &md, 0, &got);
    md.Feedback = 7;
    OK(put, queue, &md, MQPMO_NEW_MSG_ID, "seven");
    GETS(chosen, 0, "seven");
    IS_EMPTY(chosen, 0);
}

CASE(a_browse_has_a_cursor_and_takes_nothing) {
    MQHOBJ queue = opened("Q", BOTH_WAYS | MQOO_BROWSE);
    MQMD md = string_md();
    Got got;
    FAILS(MQRC_NO_MSG_UNDER_CURSOR, get, queue, NULL, MQGMO_MSG_UNDER_CURSOR, &got);
    /* All three have one MsgId, as the descriptor is used again. */
    OK(put, queue, &md, 0, "a");
    OK(put, queue, &md, 0, "b");
    OK(put, queue, &md, 0, "c");
    GETS(queue, MQGMO_BROWSE_NEXT, "a");
    GETS(queue, MQGMO_BROWSE_NEXT, "b");
    GETS(queue, MQGMO_BROWSE_MSG_UNDER_CURSOR, "b");
    GETS(queue, MQGMO_MSG_UNDER_CURSOR, "b");
    FAILS(MQRC_NO_MSG_UNDER_CURSOR, get, queue, NULL, MQGMO_MSG_UNDER_CURSOR, &got);
    GETS(queue, MQGMO_BROWSE_NEXT, "c");
    IS_EMPTY(queue, MQGMO_BROWSE_NEXT);
    PUT(queue, 0, "d");
    GETS(queue, MQGMO_BROWSE_NEXT | MQGMO_WAIT, "d");
    OK(get, queue, &md, MQGMO_BROWSE_FIRST, &got);
    CHECK(strcmp(got.text, "a") == 0 && got.md.BackoutCount == 0);
    GETS(opened("Q", MQOO_INPUT_SHARED), 0, "a");
    FAILS(MQRC_NO_MSG_UNDER_CURSOR, get, queue, NULL, MQGMO_BROWSE_MSG_UNDER_CURSOR, &got);
    FAILS(MQRC_NO_MSG_UNDER_CURSOR, get, queue, NULL, MQGMO_MSG_UNDER_CURSOR, &got);
    CHECK(inquired(queue, MQIA_CURRENT_Q_DEPTH) == 2);

    /* A search that finds nothing leaves the cursor where it was. */
    GETS(queue, MQGMO_BROWSE_FIRST, "c");
    memcpy(md.CorrelId, "absent", 6);
    FAILS(MQRC_NO_MSG_AVAILABLE, get, queue, &md, MQGMO_BROWSE_NEXT, &got);
    GETS(queue, MQGMO_BROWSE_MSG_UNDER_CURSOR, "c");
    GETS(queue, MQGMO_BROWSE_NEXT, "d");

    /* The cursor outlasts its message. */
    GETS(queue, MQGMO_BROWSE_FIRST, "c");
    GETS(opened("Q", MQOO_INPUT_SHARED), 0, "c");
    FAILS(MQRC_NO_MSG_UNDER_CURSOR, get, queue, NULL, MQGMO_BROWSE_MSG_UNDER_CURSOR, &got);
    GETS(queue, MQGMO_BROWSE_NEXT, "d");
}

/* The test changes both defaults after the open. */
CASE(put_with_the_defaults_of_the_moment) {
    MQHOBJ alias = opened("URGENT", MQOO_OUTPUT), queue = opened("Q", BOTH_WAYS);
    Got got;
    pause_for("OPEN");
    PUT(alias, 0, "changed");
    PUT(queue, 0, "changed");
    OK(get, queue, NULL, 0, &got);
    CHECK(got.md.Priority == 3 && got.md.Persistence == MQPER_PERSISTENT);
    OK(get, queue, NULL, 0, &got);
    CHECK(got.md.Priority == 0 && got.md.Persistence == MQPER_NOT_PERSISTENT);
}

CASE(each_backout_is_counted_and_the_message_is_there_at_once) {
    MQHOBJ queue = opened("Q", BOTH_WAYS);
    Got got;
    PUT(queue, 0, "poison");
    PUT(queue, 0, "next");
    for (int count = 0; count < 8; count++) {
        OK(get, queue, NULL, MQGMO_SYNCPOINT, &got);
        CHECK(strcmp(got.text, "poison") == 0 && got.md.BackoutCount == count);
        OK(MQBACK, connection);
    }
}

CASE(die_inside_a_unit_of_work) {
    MQHOBJ queue = opened("Q", BOTH_WAYS);
    PUT(queue, 0, "a");
    PUT(queue, 0, "b");
    GETS(queue, MQGMO_SYNCPOINT, "a");
    GETS(queue, MQGMO_SYNCPOINT, "b");
    _Exit(0);
}

CASE(find_both_backed_out_once) {
    MQHOBJ queue = opened("Q", BOTH_WAYS);
    Got got;
    for (int count = 0; count < 2; count++) {
        OK(get, queue, NULL, MQGMO_WAIT, &got);
        CHECK(got.md.BackoutCount == 1);
    }
}

static void get_short(MQHOBJ queue, MQLONG options, MQLONG expected) {
    MQMD md = {MQMD_DEFAULT};
    MQGMO gmo = {MQGMO_DEFAULT};
    char text[] = "......";
    MQLONG length;
    gmo.Version = MQGMO_VERSION_3;
    gmo.Options = options;
    WARNS(expected, MQGET, connection, queue, &md, &gmo, 3, text, &length);
    CHECK(length == 5 && gmo.ReturnedLength == 3 && strcmp(text, "123...") == 0);
    HOLDS(md.Format, "MQSTR");
}

CASE(a_message_that_does_not_fit_stays_unless_accepted) {
    MQHOBJ queue = opened("Q", BOTH_WAYS | MQOO_BROWSE);
    Got got;
    PUT(queue, 0, "12345");
    PUT(queue, 0, "next");
    get_short(queue, MQGMO_BROWSE_FIRST, MQRC_TRUNCATED_MSG_FAILED);
    GETS(queue, MQGMO_BROWSE_NEXT, "12345");
    get_short(queue, MQGMO_SYNCPOINT, MQRC_TRUNCATED_MSG_FAILED);
    OK(get, queue, NULL, MQGMO_BROWSE_FIRST, &got);
    CHECK(got.length == 5 && got.md.BackoutCount == 0);
    get_short(queue, MQGMO_ACCEPT_TRUNCATED_MSG, MQRC_TRUNCATED_MSG_ACCEPTED);
    GETS(queue, 0, "next");

    MQLONG size = 3 << 20, length;
    char *sent = malloc((size_t)size), *back = malloc((size_t)size);
    MQMD md = {MQMD_DEFAULT};
    MQPMO pmo = {MQPMO_DEFAULT};
    MQGMO gmo = {MQGMO_DEFAULT};
    for (MQLONG index = 0; index < size; index++) sent[index] = (char)(index % 251);
    OK(MQPUT, connection, queue, &md, &pmo, size, sent);
    OK(MQGET, connection, queue, &md, &gmo, size, back, &length);
    CHECK(length == size && memcmp(sent, back, (size_t)size) == 0);
}

static void convert(MQLONG from, const char *text, MQLONG to, MQLONG why, const char *expected) {
    MQHOBJ queue = opened("Q", BOTH_WAYS);
    MQMD md = string_md(), wanted = string_md();
    Got got;
    md.CodedCharSetId = from;
    wanted.CodedCharSetId = to;
    OK(put, queue, &md, 0, text);
    OK(put, queue, &md, 0, text);
    ENDS(why ? MQCC_WARNING : MQCC_OK, why, get, queue, &wanted, MQGMO_CONVERT, &got);
    CHECK(strcmp(got.text, expected) == 0 && got.md.CodedCharSetId == (why ? from : to));
    OK(get, queue, &wanted, 0, &got);
    CHECK(strcmp(got.text, text) == 0 && got.md.CodedCharSetId == from);
}

CASE(text_is_converted_only_when_asked) {
    const MQLONG sets[] = {37, 500, 1047, 819, 1208};
    const char *texts[] = {"\xBA\xC1\x51\x5A", "\x4A\xC1\x51\x4F", "\xAD\xC1\x51\x5A", "[A\xE9!",
                           "[A\xC3\xA9!"};
    for (int from = 0; from < 5; from++) {
        for (int to = 0; to < 5; to++) convert(sets[from], texts[from], sets[to], 0, texts[to]);
    }
    convert(1208, "\xE2\x82\xAC", 37, MQRC_NOT_CONVERTED, "\xE2\x82\xAC");
    convert(1208, "\xFF", 819, MQRC_NOT_CONVERTED, "\xFF");
    convert(932, "x", 819, MQRC_SOURCE_CCSID_ERROR, "x");
    convert(819, "x", 932, MQRC_TARGET_CCSID_ERROR, "x");

    MQHOBJ queue = opened("Q", BOTH_WAYS);
    MQMD md = string_md();
    MQGMO gmo = {MQGMO_DEFAULT};
    Got got;
    md.CodedCharSetId = 819;
    OK(put, queue, &md, 0, "\xE9");
    SET(md.Format, "");
    OK(put, queue, &md, 0, "bytes");
    md = string_md();
    gmo.Options = MQGMO_CONVERT;
    WARNS(MQRC_CONVERTED_MSG_TOO_BIG, MQGET, connection, queue, &md, &gmo, 1, got.text, &got.length);
    WARNS(MQRC_FORMAT_ERROR, get, queue, NULL, MQGMO_CONVERT, &got);
    CHECK(strcmp(got.text, "bytes") == 0);
}

CASE(a_trigger_message_is_an_mqtm_in_the_getters_byte_order) {
    MQHOBJ monitor = opened("R", MQOO_INPUT_SHARED);
    MQTM tm;
    Got got;
    PUT(opened("TRIGGERED", MQOO_OUTPUT), 0, "x");
    OK(get, monitor, NULL, MQGMO_WAIT | MQGMO_CONVERT, &got);
    memcpy(&tm, got.text, sizeof tm);
    CHECK(got.length == sizeof tm && tm.Version == MQTM_VERSION_1 && tm.ApplType == MQAT_UNIX);
    HOLDS(got.md.Format, "MQTRIG");
    HOLDS(tm.ApplId, "serve");
}
