-- One row for each idempotency key and each run. The numbers of state are records.CallState.
CREATE TABLE calls (
    id          BYTEA PRIMARY KEY,
    fence       BIGINT NOT NULL,
    -- In a row that is offered, the fence that it expects. It is 0 once stored.
    expects     BIGINT NOT NULL,
    state       BIGINT NOT NULL,
    parts       BIGINT NOT NULL,
    cancelled   BIGINT NOT NULL DEFAULT 0,
    claimed_at  BIGINT NOT NULL,
    lease_until BIGINT NOT NULL,
    expires_at  BIGINT NOT NULL,
    tenant      TEXT NOT NULL,
    route       TEXT NOT NULL,
    head        BYTEA
);
CREATE INDEX calls_by_expiry ON calls (expires_at);

-- The pieces of a long reply, or the events of a run.
CREATE TABLE call_parts (
    id     BYTEA NOT NULL,
    fence  BIGINT NOT NULL,
    number BIGINT NOT NULL,
    data   BYTEA NOT NULL,
    PRIMARY KEY (id, fence, number)
);

-- The bytes that each account has stored, by when they expire. Nothing is ever
-- subtracted, so the sums cannot drift.
CREATE TABLE call_bytes (
    account    BYTEA NOT NULL,
    expires_at BIGINT NOT NULL,
    bytes      BIGINT NOT NULL,
    PRIMARY KEY (account, expires_at)
);
CREATE INDEX call_bytes_by_expiry ON call_bytes (expires_at);

-- Sealed bytes do not compress.
-- postgres: ALTER TABLE calls ALTER head SET STORAGE EXTERNAL;
-- postgres: ALTER TABLE call_parts ALTER data SET STORAGE EXTERNAL;
