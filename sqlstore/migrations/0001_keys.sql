-- Times are Unix milliseconds, and 0 is "never".

-- One row. Every change updates it first, and so holds its lock until it commits:
-- revisions become visible in order, and a reader that has seen one has missed none.
CREATE TABLE revision (latest BIGINT NOT NULL, at BIGINT NOT NULL);
INSERT INTO revision (latest, at) VALUES (0, 0);

CREATE TABLE audit (
    revision BIGINT PRIMARY KEY,
    at       BIGINT NOT NULL,
    actor    TEXT NOT NULL,
    action   TEXT NOT NULL,
    subject  TEXT NOT NULL,
    detail   TEXT NOT NULL
);
CREATE INDEX audit_by_subject ON audit (subject, revision);
CREATE INDEX audit_by_time ON audit (at);

-- A row for each secret, so that a node reads them all with no join. The rows
-- of a key differ in hash, last4 and retires, which is 0 for the newest alone.
CREATE TABLE api_keys (
    hash         BYTEA NOT NULL UNIQUE,
    id           TEXT NOT NULL,
    last4        TEXT NOT NULL,
    name         TEXT NOT NULL,
    tenant       TEXT NOT NULL,
    user_name    TEXT NOT NULL,
    tier         TEXT NOT NULL,
    scopes       TEXT NOT NULL,
    created      BIGINT NOT NULL,
    expires      BIGINT NOT NULL,
    revoked      BIGINT NOT NULL,
    last_used    BIGINT NOT NULL,
    overlap_ends BIGINT NOT NULL,
    revision     BIGINT NOT NULL,
    retires      BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX api_keys_by_id ON api_keys (id);
CREATE INDEX api_keys_by_tenant ON api_keys (tenant, id);
CREATE INDEX api_keys_by_revision ON api_keys (revision);

-- An override that is cleared stays, with a lapses in the past, so that nodes learn of it.
CREATE TABLE overrides (
    id         TEXT PRIMARY KEY,
    limit_name TEXT NOT NULL,
    body       TEXT NOT NULL,
    lapses     BIGINT NOT NULL,
    resets     BIGINT NOT NULL,
    revision   BIGINT NOT NULL
);
CREATE INDEX overrides_by_revision ON overrides (revision);
CREATE INDEX overrides_by_lapse ON overrides (lapses) WHERE resets = 0;
