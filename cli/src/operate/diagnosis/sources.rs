//! The checks of sources.

use broker::session::Session;
use serde_json::json;
use spool::Record;

use super::{Check, Diagnosis, Level};
use crate::commands::import::copy_id;
use crate::listing;
use crate::sources::Defined;
use crate::sources::signals::Signals;

impl Diagnosis<'_> {
    pub(super) fn signals(&self) -> Check {
        let context = self.context;
        let defined = Defined::of(context, context.root.clone());
        let signals = Signals::read(&defined);
        let mut check = match signals.sources.len() {
            0 => Check::new(Level::NotNeeded, "this root has no sources", json!(signals)),
            count => Check::new(Level::Ready, format!("{count} defined"), json!(signals)),
        };
        for signal in signals.sources.iter().filter(|it| it.status > Level::Ready) {
            check.problem(signal.status, &signal.message);
        }
        let asking_gh =
            defined.sources().into_iter().find(|it| it.enabled && it.gh_host().is_some());
        if let Some(source) =
            asking_gh.filter(|_| Session::find(&context.writable(), &context.places).gh.is_none())
        {
            check.problem(Level::Warning, format!("source {} needs `gh`, which is not on the PATH; install it, and run `codex-wake setup`", source.name));
        }
        for error in &defined.all.unusable {
            check.problem(
                Level::Warning,
                format!("{error}; remove it, and configure that source again"),
            );
        }
        check
    }

    /// A wake of the Python tool's that has been imported is nobody's problem.
    pub(super) fn has_copy(&self, record: &Record) -> bool {
        record.is_foreign()
            && copy_id(&record.id).is_some_and(|id| listing::find(self.context, &id).is_ok())
    }
}
