INSERT INTO roots SELECT root, can_send, can_receive, can_notify FROM enrollments;
INSERT INTO agents (actor_id, namespace, thread_id, root, secret_digest, generation, revoked)
    SELECT actor_id, namespace, thread_id, root, token_digest, generation, revoked FROM actors ORDER BY rowid;
INSERT INTO audit (id, created, actor, action, subject)
    SELECT receipt_id, ifnull(unixepoch(created_at, 'subsec'), 0.0), actor, action, subject FROM events ORDER BY rowid;
