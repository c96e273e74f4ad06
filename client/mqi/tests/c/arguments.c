/* Programs that are old, or mistaken. */
#define _DEFAULT_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

_Static_assert(sizeof(MQTM) == MQTM_CURRENT_LENGTH, "MQTM");
_Static_assert(sizeof(MQTMC2) == MQTMC2_CURRENT_LENGTH, "MQTMC2");
_Static_assert(sizeof(MQDLH) == MQDLH_CURRENT_LENGTH, "MQDLH");
_Static_assert(sizeof(MQRFH2) == MQRFH2_CURRENT_LENGTH, "MQRFH2");
_Static_assert(sizeof(MQAIR) == MQAIR_CURRENT_LENGTH, "MQAIR");

/* A copy that ends where memory does, so that a read or a write past it is fatal. */
static void *at_the_edge(const void *original, size_t length) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
    return memcpy(pages + page - length, original, length);
}

/* Versions past the last are given the last. */
#define OLD(structure, version, ...) \
    old(&structure, &structure.Version, version, (const size_t[]){__VA_ARGS__, 0})

static void *old(const void *structure, MQLONG *stated, MQLONG version, const size_t *lengths) {
    for (*stated = 1; *stated < version && lengths[*stated] != 0;) ++*stated;
    return at_the_edge(structure, lengths[*stated - 1]);
}

CASE(connect_and_work_with_every_version_of_every_structure) {
    for (MQLONG version = 1; version <= MQCD_CURRENT_VERSION; version++) {
        MQCNO cno = {MQCNO_DEFAULT};
        MQCD cd = {MQCD_CLIENT_CONN_DEFAULT};
        MQSCO sco = {MQSCO_DEFAULT};
        MQCSP csp = {MQCSP_DEFAULT};
        SET(cd.ConnectionName, arguments[0]);
        SET(cd.ShortConnectionName, arguments[0]);
        cno.ClientConnPtr = OLD(cd, version - 1, 984, 1312, 1480, 1568, 1584, 1688, 1792, 1888,
                                1912, 1920, 1984, 1992);
        cno.SSLConfigPtr = OLD(sco, version - 3, 536, 544, 560, 568, 632, 648, 672);
        cno.SecurityParmsPtr = OLD(csp, version - 4, 56, 80, 104);
        OK(MQCONNX, at_the_edge("QM1", 4), OLD(cno, version, 12, 24, 152, 168, 200, 224, 256, 272),
           &connection);

        MQOD od = named("Q");
        MQMD md = string_md();
        MQPMO pmo = {MQPMO_DEFAULT};
        MQGMO gmo = {MQGMO_DEFAULT};
        MQHOBJ queue;
        MQLONG length;
        char *buffer = at_the_edge("..", 2);
        OK(MQOPEN, connection, OLD(od, version, 168, 208, 344, 424), BOTH_WAYS, &queue);
        OK(MQPUT, connection, queue, OLD(md, version, 324, 364), OLD(pmo, version, 128, 160, 184),
           2, at_the_edge("hi", 2));
        OK(MQGET, connection, queue, OLD(md, version, 324, 364),
           OLD(gmo, version, 72, 80, 100, 112), 2, buffer, &length);
        CHECK(length == 2 && memcmp(buffer, "hi", 2) == 0);
        OK(MQDISC, &connection);
    }
}

CASE(bad_pointers_and_structures_get_reasons) {
    MQHOBJ queue = opened("Q", BOTH_WAYS | MQOO_SET), other;
    MQHCONN another;
    MQOD od = named("Q");
    MQMD md = string_md();
    MQPMO pmo = {MQPMO_DEFAULT};
    MQGMO gmo = {MQGMO_DEFAULT};
    MQLONG length, selector = MQIA_INHIBIT_PUT;
    FAILS(MQRC_Q_MGR_NAME_ERROR, MQCONN, NULL, &another);
    FAILS(MQRC_HCONN_ERROR, MQCONN, "", NULL);
    FAILS(MQRC_CNO_ERROR, MQCONNX, "", NULL, &another);
    FAILS(MQRC_HCONN_ERROR, MQDISC, NULL);
    FAILS(MQRC_OD_ERROR, MQOPEN, connection, NULL, MQOO_OUTPUT, &other);
    FAILS(MQRC_OD_ERROR, MQOPEN, connection, at_the_edge("MD  \0\0\0", 8), MQOO_OUTPUT, &other);
    FAILS(MQRC_HOBJ_ERROR, MQOPEN, connection, &od, MQOO_OUTPUT, NULL);
    FAILS(MQRC_HOBJ_ERROR, MQCLOSE, connection, NULL, MQCO_NONE);
    FAILS(MQRC_MD_ERROR, MQPUT, connection, queue, NULL, &pmo, 0, NULL);
    FAILS(MQRC_PMO_ERROR, MQPUT, connection, queue, &md, &gmo, 0, NULL);
    FAILS(MQRC_BUFFER_ERROR, MQPUT, connection, queue, &md, &pmo, 1, NULL);
    FAILS(MQRC_BUFFER_LENGTH_ERROR, MQPUT1, connection, &od, &md, &pmo, -1, "");
    FAILS(MQRC_GMO_ERROR, MQGET, connection, queue, &md, NULL, 0, NULL, &length);
    FAILS(MQRC_BUFFER_ERROR, MQGET, connection, queue, &md, &gmo, 1, NULL, &length);
    FAILS(MQRC_DATA_LENGTH_ERROR, MQGET, connection, queue, &md, &gmo, 0, NULL, NULL);
    FAILS(MQRC_SELECTOR_ERROR, MQINQ, connection, queue, 1, NULL, 1, &length, 0, NULL);
    FAILS(MQRC_SELECTOR_COUNT_ERROR, MQINQ, connection, queue, -1, &selector, 0, NULL, 0, NULL);
    FAILS(MQRC_SELECTOR_LIMIT_EXCEEDED, MQINQ, connection, queue, 257, &selector, 0, NULL, 0, NULL);
    FAILS(MQRC_INT_ATTRS_ARRAY_ERROR, MQSET, connection, queue, 1, &selector, 1, NULL, 0, NULL);
    FAILS(MQRC_CHAR_ATTRS_ERROR, MQINQ, connection, queue, 1, &selector, 1, &length, 1, NULL);
    const MQLONG versions[] = {0, 3, -1, INT32_MIN, INT32_MAX};
    for (int index = 0; index < 5; index++) {
        md.Version = versions[index];
        FAILS(MQRC_MD_ERROR, MQPUT, connection, queue, &md, &pmo, 0, NULL);
    }
    md = string_md();
    MQPUT(connection, queue, &md, &pmo, 0, NULL, NULL, NULL);
    IS_EMPTY(queue, 0);

    char misaligned[sizeof md + 1];
    OK(MQPUT, connection, queue, memcpy(misaligned + 1, &md, sizeof md), &pmo, 1, "x");
    GETS(queue, 0, "x");
}

CASE(stale_and_foreign_handles_get_reasons) {
    MQHOBJ queue = opened("Q", MQOO_OUTPUT), copy = queue, input = opened("Q", MQOO_INPUT_SHARED);
    MQHCONN other = connect_shared(MQCNO_HANDLE_SHARE_BLOCK), gone = other;
    Got got;
    FAILS(MQRC_NOT_OPEN_FOR_INPUT, get, queue, NULL, 0, &got);
    FAILS(MQRC_NOT_OPEN_FOR_BROWSE, get, input, NULL, MQGMO_BROWSE_FIRST, &got);
    FAILS(MQRC_NOT_OPEN_FOR_OUTPUT, put, input, NULL, 0, "x");
    FAILS(MQRC_NOT_OPEN_FOR_INQUIRE, MQINQ, connection, queue, 0, NULL, 0, NULL, 0, NULL);
    FAILS(MQRC_NOT_OPEN_FOR_SET, MQSET, connection, queue, 0, NULL, 0, NULL, 0, NULL);
    FAILS(MQRC_HOBJ_ERROR, MQCLOSE, other, &queue, MQCO_NONE);
    FAILS(MQRC_HCONN_ERROR, MQCMIT, queue);
    OK(MQCLOSE, connection, &queue, MQCO_NONE);
    CHECK(queue == MQHO_UNUSABLE_HOBJ && opened("Q", MQOO_OUTPUT) != copy);
    FAILS(MQRC_HOBJ_ERROR, put, copy, NULL, 0, "x");
    OK(MQDISC, &other);
    CHECK(other == MQHC_UNUSABLE_HCONN);
    FAILS(MQRC_HCONN_ERROR, MQBACK, gone);
    FAILS(MQRC_HCONN_ERROR, MQDISC, &gone);
}

#define BAD_MD(field, value, why) \
    (md = string_md(), md.Version = 2, md.field = (value), FAILS(why, put, queue, &md, 0, "x"))

CASE(what_is_not_offered_is_refused) {
    MQHOBJ queue = opened("Q", BOTH_WAYS | MQOO_BROWSE), other;
    const MQLONG opens[] = {0, MQOO_INPUT_SHARED | MQOO_INPUT_EXCLUSIVE, MQOO_BROWSE | MQOO_CO_OP,
                            MQOO_BROWSE | MQOO_SET_ALL_CONTEXT, -1};
    const MQLONG puts[] = {MQPMO_SYNCPOINT | MQPMO_NO_SYNCPOINT, MQPMO_LOGICAL_ORDER, INT32_MIN,
                           MQPMO_NO_CONTEXT | MQPMO_DEFAULT_CONTEXT, MQPMO_MD_FOR_OUTPUT_ONLY};
    const MQLONG gets[] = {MQGMO_BROWSE_FIRST | MQGMO_SYNCPOINT, MQGMO_BROWSE_FIRST | MQGMO_LOCK,
                           MQGMO_LOGICAL_ORDER, MQGMO_SET_SIGNAL, MQGMO_PROPERTIES_IN_HANDLE};
    MQMD md;
    Got got;
    for (int index = 0; index < 5; index++) {
        FAILS(MQRC_OPTIONS_ERROR, open_queue, "Q", opens[index], &other);
        FAILS(MQRC_OPTIONS_ERROR, put, queue, NULL, puts[index], "x");
        FAILS(MQRC_OPTIONS_ERROR, get, queue, NULL, gets[index], &got);
    }
    FAILS(MQRC_NOT_AUTHORIZED, open_queue, "Q", MQOO_OUTPUT | MQOO_ALTERNATE_USER_AUTHORITY, &other);
    BAD_MD(Report, MQRO_COD, MQRC_REPORT_OPTIONS_ERROR);
    BAD_MD(Report, MQRO_DISCARD_MSG, MQRC_REPORT_OPTIONS_ERROR);
    BAD_MD(MsgType, 0, MQRC_MSG_TYPE_ERROR);
    BAD_MD(MsgType, MQMT_REQUEST, MQRC_MISSING_REPLY_TO_Q);
    BAD_MD(Expiry, 0, MQRC_EXPIRY_ERROR);
    BAD_MD(Feedback, -1, MQRC_FEEDBACK_ERROR);
    BAD_MD(Priority, -2, MQRC_PRIORITY_ERROR);
    BAD_MD(Persistence, 3, MQRC_PERSISTENCE_ERROR);
    BAD_MD(MsgFlags, MQMF_MSG_IN_GROUP, MQRC_MSG_FLAGS_ERROR);
    IS_EMPTY(queue, 0);

    MQGMO gmo = {MQGMO_DEFAULT};
    MQOD od = named("Q");
    md = string_md();
    gmo.Version = MQGMO_VERSION_2;
    gmo.MatchOptions = MQMO_MATCH_GROUP_ID;
    FAILS(MQRC_MATCH_OPTIONS_ERROR, MQGET, connection, queue, &md, &gmo, 0, NULL, &got.length);
    od.ObjectType = MQOT_TOPIC;
    FAILS(MQRC_OBJECT_TYPE_ERROR, MQOPEN, connection, &od, MQOO_OUTPUT, &other);
    md.Report = MQRO_EXCEPTION;
    SET(md.ReplyToQ, "R");
    FAILS(MQRC_REPORT_OPTIONS_ERROR, put, opened("FAR", MQOO_OUTPUT), &md, 0, "x");
    md.Priority = 10;
    WARNS(MQRC_PRIORITY_EXCEEDS_MAXIMUM, put, queue, &md, 0, "x");
    md.Priority = 0;
    md.Expiry = 999999999;
    md.Report = MQRO_EXPIRATION;
    WARNS(MQRC_UNKNOWN_REPORT_OPTION, put, queue, &md, 0, "y");
    GETS(queue, 0, "x");
    OK(get, queue, NULL, 0, &got);
    CHECK(got.md.Expiry > 999000000);
}
