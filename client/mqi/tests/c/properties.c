/* What an AMQP message has beyond an MQMD: through a program that forwards it, and as an MQRFH2. */
#include "check.h"

#define MESSAGES_MAX 8

/* Takes all of Q with these options, and then puts each twice to R on another connection. */
static void forward_all(MQLONG options) {
    MQHOBJ in = opened("Q", MQOO_INPUT_SHARED);
    static Got all[MESSAGES_MAX];
    int count = 0;
    for (; count < MESSAGES_MAX; count++) {
        get(in, NULL, options, &all[count], &completion, &reason);
        if (reason != MQRC_NONE) break;
    }
    CHECK(reason == MQRC_NO_MSG_AVAILABLE);
    connection = connect_shared(MQCNO_HANDLE_SHARE_BLOCK);
    MQHOBJ out = opened("R", MQOO_OUTPUT);
    for (int index = 0; index < 2 * count; index++) {
        MQPMO pmo = {MQPMO_DEFAULT};
        Got *got = &all[index / 2];
        OK(MQPUT, connection, out, &got->md, &pmo, got->length, got->text);
    }
}

CASE(forward_plainly) { forward_all(0); }

CASE(forward_with_headers) { forward_all(MQGMO_PROPERTIES_FORCE_MQRFH2); }

/* Then it puts the same data as a message of its own, and as a reply. */
CASE(forward_other_data_with_all_context) {
    MQHOBJ in = opened("Q", MQOO_INPUT_SHARED | MQOO_SAVE_ALL_CONTEXT);
    MQHOBJ out = opened("R", MQOO_OUTPUT | MQOO_PASS_ALL_CONTEXT);
    MQMD md = string_md();
    MQPMO pmo = {MQPMO_DEFAULT};
    Got got;
    OK(get, in, NULL, 0, &got);
    pmo.Options = MQPMO_PASS_ALL_CONTEXT;
    pmo.Context = in;
    OK(MQPUT, connection, out, &md, &pmo, 5, "other");
    PUT(out, 0, got.text);
    got.md.MsgType = MQMT_REPLY;
    got.md.Priority = 0;
    OK(put, out, &got.md, 0, got.text);
}

static MQLONG add_folder(char *data, MQLONG length, const char *folder) {
    MQLONG width = ((MQLONG)strlen(folder) + 3) / 4 * 4;
    memcpy(data + length, &width, sizeof width);
    set_padded(data + length + sizeof width, (size_t)width, folder);
    return length + (MQLONG)sizeof width + width;
}

/* Returns the length of the header, with its folders, and of the text after it. */
static MQLONG compose(char *data, const char *const folders[3]) {
    MQRFH2 header = {MQRFH2_DEFAULT};
    header.CodedCharSetId = 1208;
    SET(header.Format, "MQSTR");
    for (int index = 0; index < 3; index++) {
        header.StrucLength = add_folder(data, header.StrucLength, folders[index]);
    }
    memcpy(data, &header, sizeof header);
    memcpy(data + header.StrucLength, "body", 4);
    return header.StrucLength + 4;
}

/* It leaves one such message on R. */
CASE(put_and_get_a_header) {
    const char *folders[] = {"<mcd><Msd>jms_text</Msd><Type>order</Type></mcd>",
                             "<jms><Gid>g</Gid><Seq>2</Seq></jms>",
                             "<usr><colour>red &amp; blue</colour><n dt='i4'>7</n></usr>"};
    MQHOBJ queue = opened("Q", BOTH_WAYS | MQOO_BROWSE), all = opened("SHOWN", BOTH_WAYS);
    MQMD md = string_md();
    MQPMO pmo = {MQPMO_DEFAULT};
    Got got;
    char data[512];
    MQLONG length = compose(data, folders);

    /* These two came from AMQP with the same properties. */
    GETS(queue, 0, "body");
    OK(get, all, NULL, 0, &got);
    CHECK(got.length == length && memcmp(got.text, data, (size_t)length) == 0);
    CHECK(inquired(all, MQIA_PROPERTY_CONTROL) == MQPROP_ALL);

    SET(md.Format, "MQHRF2");
    OK(MQPUT, connection, opened("R", MQOO_OUTPUT), &md, &pmo, length, data);
    OK(MQPUT, connection, queue, &md, &pmo, length, data);
    GETS(queue, MQGMO_BROWSE_FIRST | MQGMO_NO_PROPERTIES, "body");
    OK(get, queue, NULL, MQGMO_CONVERT, &got);
    HOLDS(got.md.Format, "MQHRF2");
    CHECK(got.length == length && memcmp(got.text, data, (size_t)length) == 0);

    FAILS(MQRC_RFH_ERROR, MQPUT, connection, queue, &md, &pmo, length - 5, data);
    folders[2] = "<usr><n>7</m></usr>";
    FAILS(MQRC_RFH_FORMAT_ERROR, MQPUT, connection, queue, &md, &pmo, compose(data, folders), data);
    IS_EMPTY(queue, 0);
}
