//! What there is of the Python tool, and taking its roots over.

use std::path::PathBuf;

use policy::registry::Registry;
use spool::text::shown;
use spool::{Root, health};

use super::Steps;
use super::journal::Journal;
use crate::context::Context;
use crate::error::Result;
use crate::operate::units::Unit;
use crate::operate::{diagnosis, monitor, remove_file, supervisor};

pub struct Python {
    units: Vec<Unit>,
    monitors: Vec<(PathBuf, i32)>,
}

impl Python {
    pub fn find(context: &Context) -> Self {
        let units = Unit::all(&context.places).into_iter().filter(Unit::is_pythons).collect();
        Self { units, monitors: diagnosis::python_monitors(context) }
    }

    pub fn is_absent(&self) -> bool {
        self.units.is_empty() && self.monitors.is_empty()
    }

    /// It serves `root` now, or has a unit that could. Its supervisor reads our `roots.d`.
    pub fn contests(&self, root: &Root) -> bool {
        self.monitors.iter().any(|(path, _)| path == root.path())
            || self.units.iter().any(|it| it.pythons_root().is_none_or(|it| it == *root))
    }

    pub fn describe(&self) -> String {
        let monitors =
            self.monitors.iter().map(|(root, pid)| format!("pid {pid} on {}", shown(root)));
        Vec::from_iter(self.units.iter().map(|it| it.name.clone()).chain(monitors)).join(", ")
    }

    /// Its enrolments stay, and each root that it had a monitor or a unit for gets one.
    pub fn stop(&self, context: &Context, steps: &Steps, journal: &mut Journal) -> Result<()> {
        let places = &context.places;
        let mut roots = Vec::from_iter(self.units.iter().filter_map(Unit::pythons_root));
        for unit in &self.units {
            steps.take(&format!("stop and remove the Python tool's {}", unit.name), || {
                journal.remove_unit(unit)
            })?;
        }
        for (path, pid) in &self.monitors {
            let root = Root::at(path)?;
            steps.take(&format!("take over {} from pid {pid}", shown(path)), || {
                if let Some(health) = health::read(&root, places).filter(|it| it.is_pythons()) {
                    monitor::stop(&health.keeper(), &root)?;
                    remove_file(&health::path(&root, places))?;
                }
                Ok(())
            })?;
            roots.push(root);
        }
        roots.sort_by(|a, b| a.path().cmp(b.path()));
        roots.dedup();
        let registry = Registry::load(places);
        for root in roots.iter().filter(|it| it.tree().is_dir() && !registry.covers(it)) {
            super::enroll(context, steps, journal, supervisor::enrolment(root, &registry))?;
        }
        Ok(())
    }
}
