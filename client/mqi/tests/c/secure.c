/* Signing in, TLS and authority. */
#include "check.h"

static MQCNO cno = {MQCNO_DEFAULT};
static MQCD cd = {MQCD_CLIENT_CONN_DEFAULT};
static MQSCO sco = {MQSCO_DEFAULT};
static MQCSP csp = {MQCSP_DEFAULT};

static void as_user(char *user, char *password) {
    csp.AuthenticationType = MQCSP_AUTH_USER_ID_AND_PWD;
    csp.CSPUserIdPtr = user;
    csp.CSPUserIdLength = (MQLONG)strlen(user);
    csp.CSPPasswordPtr = password;
    csp.CSPPasswordLength = (MQLONG)strlen(password);
}

/* The user may put to and get from Q, only inquire on R, and only set TINY. */
static void use_what_is_granted(void) {
    MQHOBJ queue = opened("Q", MQOO_OUTPUT | MQOO_INPUT_SHARED), other;
    MQLONG selector = MQIA_INHIBIT_PUT, value = MQQA_PUT_INHIBITED;
    PUT(queue, MQPMO_SYNCPOINT, "secret");
    OK(MQCMIT, connection);
    GETS(queue, 0, "secret");
    CHECK(inquired(opened("R", MQOO_INQUIRE), MQIA_CURRENT_Q_DEPTH) == 0);
    OK(MQSET, connection, opened("TINY", MQOO_SET), 1, &selector, 1, &value, 0, NULL);
    FAILS(MQRC_NOT_AUTHORIZED, open_queue, "Q", MQOO_INQUIRE, &other);
    FAILS(MQRC_NOT_AUTHORIZED, open_queue, "R", MQOO_SET, &other);
    FAILS(MQRC_NOT_AUTHORIZED, open_queue, "R", MQOO_OUTPUT, &other);
    FAILS(MQRC_NOT_AUTHORIZED, open_queue, "TINY", MQOO_BROWSE, &other);
    FAILS(MQRC_NOT_AUTHORIZED, open_queue, "URGENT", MQOO_OUTPUT, &other);
    OK(MQDISC, &connection);
}

/* Its arguments are a CONNAME and a key repository. */
CASE(connect_with_tls_and_only_the_authority_granted) {
    cno.Version = MQCNO_VERSION_5;
    cno.ClientConnPtr = &cd;
    cno.SSLConfigPtr = &sco;
    cno.SecurityParmsPtr = &csp;
    cd.Version = MQCD_VERSION_7;
    sco.Version = MQSCO_VERSION_5;
    SET(cd.ConnectionName, arguments[0]);
    SET(cd.SSLCipherSpec, "TLS_RSA_WITH_NULL_SHA256");
    FAILS(MQRC_SSL_INITIALIZATION_ERROR, MQCONNX, "", &cno, &connection);
    SET(cd.SSLCipherSpec, "ANY_TLS12_OR_HIGHER");
    SET(sco.KeyRepository, "absent");
    FAILS(MQRC_KEY_REPOSITORY_ERROR, MQCONNX, "", &cno, &connection);
    SET(sco.KeyRepository, arguments[1]);
    FAILS(MQRC_NOT_AUTHORIZED, MQCONNX, "", &cno, &connection);
    as_user("app", "wrong");
    FAILS(MQRC_NOT_AUTHORIZED, MQCONNX, "", &cno, &connection);

    as_user("app", "open sesame");
    /* The server's key is ECDSA, so this suite fails only if no other is offered. */
    SET(cd.SSLCipherSpec, "ECDHE_RSA_AES_128_GCM_SHA256");
    FAILS(MQRC_SSL_INITIALIZATION_ERROR, MQCONNX, "", &cno, &connection);
    SET(cd.SSLCipherSpec, "ANY_TLS12");
    SET(cd.ChannelName, "ABSENT");
    FAILS(MQRC_UNKNOWN_CHANNEL_NAME, MQCONNX, "", &cno, &connection);
    SET(cd.ChannelName, "APP.SVRCONN");
    OK(MQCONNX, "", &cno, &connection);
    use_what_is_granted();

    csp.AuthenticationType = MQCSP_AUTH_NONE;
    SET(cd.SSLCipherSpec, "TLS_AES_256_GCM_SHA384");
    SET(sco.CertificateLabel, "app");
    OK(MQCONNX, "", &cno, &connection);
    use_what_is_granted();
}

/* The user may put to Q and pass identity there, and may set identity on R. */
CASE(claim_only_the_identity_that_authority_allows) {
    MQHOBJ in = opened("R", MQOO_INPUT_SHARED | MQOO_SAVE_ALL_CONTEXT), other;
    MQHOBJ setter = opened("R", MQOO_OUTPUT | MQOO_SET_IDENTITY_CONTEXT | MQOO_PASS_IDENTITY_CONTEXT);
    MQHOBJ passer = opened("Q", MQOO_OUTPUT | MQOO_PASS_IDENTITY_CONTEXT);
    MQMD md = string_md();
    MQPMO pmo = {MQPMO_DEFAULT};
    Got got;
    FAILS(MQRC_NOT_AUTHORIZED, open_queue, "R", MQOO_OUTPUT | MQOO_SET_ALL_CONTEXT, &other);
    FAILS(MQRC_NOT_AUTHORIZED, open_queue, "R", MQOO_OUTPUT | MQOO_PASS_ALL_CONTEXT, &other);
    FAILS(MQRC_NOT_AUTHORIZED, open_queue, "Q", MQOO_OUTPUT | MQOO_SET_IDENTITY_CONTEXT, &other);
    pmo.Options = MQPMO_PASS_IDENTITY_CONTEXT;
    pmo.Context = in;

    SET(md.UserIdentifier, "ann");
    OK(put, setter, &md, 0, "as itself");
    OK(get, in, NULL, 0, &got);
    HOLDS(got.md.UserIdentifier, "application-");
    OK(MQPUT, connection, passer, &md, &pmo, 0, NULL);

    SET(md.UserIdentifier, "ann");
    OK(put, setter, &md, MQPMO_SET_IDENTITY_CONTEXT, "as another");
    OK(get, in, NULL, 0, &got);
    HOLDS(got.md.UserIdentifier, "ann");
    FAILS(MQRC_NOT_AUTHORIZED, MQPUT, connection, passer, &md, &pmo, 0, NULL);
}
