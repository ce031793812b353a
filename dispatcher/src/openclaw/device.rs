//! The identity with which we connect. A gateway lets only the device that began a run abort it.

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ipc::source::Secret;
use serde_json::{Value, json};

use super::protocol::{Challenge, VERSION};

/// The gateway knows a closed list of clients, and this is the one for an outside program.
const CLIENT: &str = "cli";
const ROLE: &str = "operator";
/// The least that can start a run.
const SCOPE: &str = "operator.write";
const PLATFORM: &str = "linux";

/// The parameters of `connect`. `None` if the key is damaged.
pub fn introduction(key: &Secret, token: Option<&Secret>, challenge: &Challenge) -> Option<Value> {
    let key = Ed25519KeyPair::from_seed_unchecked(&hex::decode(key.reveal()).ok()?).ok()?;
    let (id, token) = (spool::digest(key.public_key()), token.map(Secret::reveal));
    let Challenge { nonce, ts } = challenge;
    let claim = format!(
        "v3|{id}|{CLIENT}|{CLIENT}|{ROLE}|{SCOPE}|{ts}|{}|{nonce}|{PLATFORM}|",
        token.unwrap_or_default()
    );
    Some(json!({
        "minProtocol": VERSION,
        "maxProtocol": VERSION,
        "role": ROLE,
        "scopes": [SCOPE],
        "client": {
            "id": CLIENT,
            "mode": CLIENT,
            "displayName": "codex-wake",
            "version": env!("CARGO_PKG_VERSION"),
            "platform": PLATFORM,
        },
        // A password goes in the same field.
        "auth": token.map_or(json!({}), |it| json!({"token": it})),
        "device": {
            "id": id,
            "publicKey": URL_SAFE_NO_PAD.encode(key.public_key()),
            "signature": URL_SAFE_NO_PAD.encode(key.sign(claim.as_bytes())),
            "signedAt": ts,
            "nonce": nonce,
        },
    }))
}
