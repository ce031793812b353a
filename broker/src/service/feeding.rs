//! Hands the parts that name a source to its feed, and turns what feeds say into events.

use ipc::launch::Worker;
use ipc::source::{Sought, SourceReport, SourceTask, Watch};
use policy::sources::Sources;
use spool::Record;
use spool::source::{Kind, Source, SourceId};
use tracing::warn;

use super::duties::Given;
use super::feed::News;
use super::{BATCH, Broker, Job, Key};
use crate::machine::{Event, Sighting, Slot, obstruction};

/// Begins all that is said of a source in a record.
const OF_A_SOURCE: &str = "source ";

impl Broker {
    fn check_kernel(&self, source: &Source) -> Result<(), String> {
        let checked =
            self.grants.limits.check_role(Worker::observer_of(source).into(), self.landlock_abi);
        checked.map_err(|why| format!("{OF_A_SOURCE}{}: {why}", source.name))
    }

    pub(super) fn give_to_feed(
        &mut self,
        key: &Key,
        record: &Record,
        slot: Slot,
        sought: Sought,
    ) -> Option<Given> {
        let Slot::Part(part) = slot else { return None };
        let source = self
            .sources
            .serving(&self.sites[key.site].lineage, record.parts().get(usize::from(part))?);
        Some(match source.and_then(|it| self.check_kernel(it).map(|()| it)) {
            Ok(source) => {
                let watch = Watch { armed_at: record.armed_at().millis(), sought };
                let feed = self.feeds.of(source, self.settings.poll_interval);
                Given::Feed((source.id(), feed.watch(key.clone(), part, watch)).into())
            }
            Err(why) => Given::Unserved(why.into()),
        })
    }

    /// Has the record say what keeps one of its sources from being read, for as long as it does.
    pub(super) fn explain_sources(&mut self, key: &Key, record: &Record, duties: &[(Slot, Given)]) {
        let mut whys = Vec::new();
        for (_, given) in duties {
            match given {
                Given::Unserved(why) => whys.push(Some(why.to_string())),
                Given::Feed(task) => {
                    let Some(feed) = self.feeds.all.get(&task.0).filter(|it| it.health.is_some())
                    else {
                        continue;
                    };
                    whys.push(feed.trouble().map(|it| feed.source.explain(it)));
                }
                Given::Watch(_) | Given::Chore(_) => {}
            }
        }
        let is_news = match (whys.iter().flatten().next(), &record.last_error) {
            (Some(why), said) => said.as_ref() != Some(&obstruction(why)),
            (None, said) => {
                !whys.is_empty()
                    && said.as_ref().is_some_and(|it| it.starts_with(&obstruction(OF_A_SOURCE)))
            }
        };
        if is_news {
            let why = whys.into_iter().flatten().next();
            self.agenda.push_front(Job::Apply(key.clone(), Event::Obstructed(why)));
        }
    }

    pub(super) fn flush_feeds(&mut self) {
        self.feeds.flush(&self.launchers, &self.settings, !self.agenda.is_empty());
    }

    pub(super) fn hear_feeds(&mut self) {
        for id in Vec::from_iter(self.feeds.all.keys().copied()) {
            for _ in 0..BATCH {
                let Some(feed) = self.feeds.all.get_mut(&id) else { break };
                match feed.hear() {
                    Some(News::Report(key, part, report)) => {
                        self.source_reported(key, part, report)
                    }
                    Some(News::Health) => {
                        self.agenda.extend(feed.parts().map(|it| Job::Revisit(it.0)))
                    }
                    Some(News::Delivery) => {
                        let polled =
                            SourceId::of(&feed.source.wake_root, Kind::GithubCi, &feed.source.name);
                        self.feeds
                            .all
                            .get_mut(&polled)
                            .into_iter()
                            .for_each(|it| it.tell(SourceTask::Hint));
                    }
                    Some(News::Lost(parts)) => self.give_again(parts),
                    Some(News::Nothing) => {}
                    None => break,
                }
            }
        }
    }

    fn source_reported(&mut self, key: Key, part: u8, report: SourceReport) {
        let event = match report {
            SourceReport::Baseline(seen) => Event::Baseline(part, seen),
            SourceReport::Seen(evidence) => {
                self.replace_duty(&key, Slot::Part(part), None);
                Event::Sighted(part, Sighting::Evidence(evidence.into()))
            }
            _ => return,
        };
        self.perform(Job::Apply(key, event));
    }

    fn give_again(&mut self, parts: Vec<(Key, u8)>) {
        for (key, part) in parts {
            self.replace_duty(&key, Slot::Part(part), None);
            self.agenda.push_back(Job::Revisit(key));
        }
    }

    pub(super) fn reload_sources(&mut self) {
        let now = Sources::load(&self.settings.places);
        now.unusable.iter().for_each(|error| warn!("{error}; it defines no source"));
        let changed = self.feeds.all.iter().filter(|(id, it)| now.get(**id) != Some(&it.source));
        let changed = Vec::from_iter(changed.map(|(id, _)| *id));
        self.sources = now;
        self.reopen_sources(|id| changed.contains(&id));
    }

    /// Ends the feeds that are out of date. Their parts, and those that had none, are given anew.
    pub(super) fn reopen_sources(&mut self, is_outdated: impl Fn(SourceId) -> bool) {
        let mut parts = Vec::new();
        self.feeds
            .all
            .extract_if(.., |id, _| is_outdated(*id))
            .for_each(|(_, feed)| feed.end(&self.launchers, &self.settings));
        for (site, it) in self.sites.iter().enumerate() {
            for (id, entry) in &it.wakes {
                parts.extend(entry.duties.iter().filter_map(|duty| match duty {
                    (Slot::Part(part), Given::Unserved(_)) => {
                        Some((Key { site, id: id.clone() }, *part))
                    }
                    (Slot::Part(part), Given::Feed(task)) if is_outdated(task.0) => {
                        Some((Key { site, id: id.clone() }, *part))
                    }
                    _ => None,
                }));
            }
        }
        self.give_again(parts);
        self.start_listeners();
    }

    /// A listener runs while its root is served, whether or not a wake waits.
    pub(super) fn start_listeners(&mut self) {
        for source in self.sources.iter().filter(|it| it.should_listen() && !self.settings.once) {
            if self.sites.iter().any(|site| site.root().path() == source.wake_root) {
                match self.check_kernel(source) {
                    Ok(()) => self.feeds.of(source, self.settings.poll_interval).open(),
                    Err(why) => warn!("{why}"),
                }
            }
        }
    }
}
