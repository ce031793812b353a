-- Ages the store's one message, and copies it.
UPDATE messages SET created = created - 8640000, expires = expires - 8640000, terminal_at = created - 8640000, state = 'declined';
WITH RECURSIVE copies (n, new) AS (
    SELECT 2, 'msg_' || lower(hex(randomblob(16))) UNION ALL SELECT n + 1, 'msg_' || lower(hex(randomblob(16))) FROM copies WHERE n < {count}
)
INSERT INTO messages (
    id, conversation, sender, recipient, recipient_seq, key, fingerprint, created, expires, admission, notification, state,
    terminal_at, envelope, body
)
SELECT
    new, new, sender, recipient, n, new, fingerprint, created, expires, admission, notification, state, terminal_at,
    json_set(envelope, '$.message_id', new, '$.conversation_id', new, '$.idempotency_key', new), body
FROM copies, (SELECT * FROM messages WHERE seq = 1);
INSERT INTO receipts (id, message, kind, actor_key, created, details)
    SELECT 'receipt_' || substr(messages.id, 5), messages.seq, kind, actor_key, messages.created, details
    FROM messages, (SELECT * FROM receipts WHERE seq = 1) WHERE messages.seq > 1;
UPDATE agents SET last_sequence = {count};
UPDATE bus SET retained = {count};
