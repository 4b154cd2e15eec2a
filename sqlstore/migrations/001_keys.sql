-- Times are Unix milliseconds, and 0 is "never".

CREATE TABLE revision (latest BIGINT NOT NULL);
INSERT INTO revision (latest) VALUES (0);
