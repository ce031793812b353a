PRAGMA application_id = 0x63776d62;
PRAGMA user_version = 100;

-- One row. `settings` is JSON.
CREATE TABLE bus (settings TEXT NOT NULL, retained INTEGER NOT NULL) STRICT;
CREATE TABLE roots (
    root TEXT PRIMARY KEY, can_send INTEGER NOT NULL, can_receive INTEGER NOT NULL, can_notify INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE TABLE agents (
    number INTEGER PRIMARY KEY,
    actor_id TEXT NOT NULL UNIQUE,
    namespace TEXT NOT NULL,
    thread_id TEXT NOT NULL,
    root TEXT NOT NULL REFERENCES roots,
    codex_home TEXT,
    secret_digest TEXT NOT NULL,
    generation INTEGER NOT NULL,
    revoked INTEGER NOT NULL,
    last_sequence INTEGER NOT NULL DEFAULT 0,
    UNIQUE (thread_id, namespace)
) STRICT;

-- Times are Unix seconds. A state is as it was last written: expiry is worked out by whoever reads.
CREATE TABLE messages (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    conversation TEXT NOT NULL,
    parent TEXT,
    sender INTEGER NOT NULL REFERENCES agents,
    recipient INTEGER NOT NULL REFERENCES agents,
    recipient_seq INTEGER NOT NULL,
    key TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    created REAL NOT NULL,
    expires REAL NOT NULL,
    admission TEXT NOT NULL,
    notification TEXT NOT NULL,
    state TEXT NOT NULL,
    claim_generation INTEGER,
    terminal_at REAL,
    notice TEXT,
    is_compacted INTEGER NOT NULL DEFAULT 0,
    envelope TEXT NOT NULL,
    body TEXT,
    UNIQUE (sender, key)
) STRICT;
CREATE INDEX inbox ON messages (recipient);
CREATE INDEX outbox ON messages (sender);
CREATE INDEX replies ON messages (parent) WHERE parent IS NOT NULL;
CREATE INDEX conversations ON messages (conversation);
CREATE INDEX unfinished ON messages (recipient, expires)
    WHERE admission = 'accepted' AND state IN ('unread', 'received', 'accepted');
CREATE INDEX unannounced ON messages (recipient, expires) WHERE notification IN ('pending', 'deferred');
CREATE INDEX announcing ON messages (notice) WHERE notice IS NOT NULL;

CREATE TABLE receipts (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    message INTEGER NOT NULL REFERENCES messages ON DELETE CASCADE,
    kind TEXT NOT NULL,
    actor_key TEXT NOT NULL,
    created REAL NOT NULL,
    details TEXT NOT NULL,
    is_projected INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX receipts_of ON receipts (message);

-- The open one of a recipient, and those of the last day, which count against its limits.
CREATE TABLE notices (
    recipient INTEGER NOT NULL REFERENCES agents,
    id TEXT NOT NULL,
    created REAL NOT NULL,
    is_recalled INTEGER NOT NULL DEFAULT 0,
    ended REAL,
    PRIMARY KEY (recipient, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE retired_keys (digest TEXT PRIMARY KEY, retired_at REAL NOT NULL) STRICT, WITHOUT ROWID;

-- What operators did, and what agents were refused. It is never pruned.
CREATE TABLE audit (
    seq INTEGER PRIMARY KEY, id TEXT NOT NULL, created REAL NOT NULL,
    actor TEXT NOT NULL, action TEXT NOT NULL, subject TEXT NOT NULL
) STRICT;
