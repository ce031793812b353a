//! The built programs against real Codex with its default settings. Only the model is scripted.

mod lab;
