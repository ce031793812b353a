-- A notification that was on its way may have arrived.
INSERT INTO messages (
    seq, id, conversation, parent, sender, recipient, recipient_seq, key, fingerprint, created, expires,
    admission, notification, state, claim_generation, terminal_at, is_compacted, envelope, body
)
SELECT
    global_seq, message_id, envelope ->> 'conversation_id', in_reply_to,
    (SELECT number FROM agents WHERE thread_id = sender_key ->> 1 AND namespace = sender_key ->> 0),
    (SELECT number FROM agents WHERE thread_id = recipient_key ->> 1 AND namespace = recipient_key ->> 0),
    recipient_seq, idempotency_key, fingerprint, created, expires, admission,
    CASE
        WHEN notification IN ('dispatching', 'uncertain') THEN iif(recipient = 'unread', 'uncertain', 'suppressed')
        WHEN notification IN ('pending', 'deferred') THEN iif(recipient = 'unread', 'pending', 'suppressed')
        ELSE notification
    END,
    recipient, claim_generation, terminal_at, is_compacted, envelope, body
FROM (SELECT *, 0 AS is_compacted FROM mail_envelopes UNION ALL SELECT *, 1 FROM mail_tombstones)
    JOIN mail_state USING (message_id) LEFT JOIN mail_bodies USING (message_id);

INSERT INTO receipts (seq, id, message, kind, actor_key, created, details)
    SELECT receipt_seq, receipt_id, messages.seq, kind, actor_key, mail_receipts.created, details
    FROM mail_receipts JOIN messages ON messages.id = message_id;
INSERT INTO retired_keys SELECT key_digest, retired_at FROM mail_retired_keys;

UPDATE agents SET last_sequence = max(
    (SELECT ifnull(max(recipient_seq), 0) FROM messages WHERE recipient = number),
    (SELECT ifnull(max(next_sequence), 1) - 1 FROM mail_sequences
        WHERE recipient_key ->> 1 = thread_id AND recipient_key ->> 0 = namespace)
);
UPDATE bus SET retained = (SELECT count(*) FROM messages WHERE NOT is_compacted
    AND seq > ifnull(settings ->> '$.recovery.legacy_through_sequence', 0));
-- A cursor that an agent holds must not skip new mail.
UPDATE sqlite_sequence SET seq = max(seq, ifnull((SELECT seq FROM sqlite_sequence WHERE name = 'mail_envelopes'), 0))
    WHERE name = 'messages';
