//! Runs the built programs against real Codex.
