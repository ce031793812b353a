//! `every` and `cron`.

use std::num::NonZeroU32;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use spool::cron::{Cron, Shift};
use spool::schedule::{Rhythm, Schedule, Ticks};
use spool::text::quoted;
use spool::{Predicate, Time, json, limits};

use super::after;
use crate::arming::{Condition, Words};
use crate::error::{Result, refuse};
use crate::{duration, timestamp};

const USUAL_SPAN: Duration = Duration::from_secs(7 * 86_400);

#[derive(clap::Args)]
pub struct End {
    /// End after this many ticks
    #[arg(long)]
    count: Option<NonZeroU32>,
    /// End after this long, or at this time [default: 7d]
    #[arg(long, value_name = "DURATION|TIME")]
    until: Option<String>,
}

#[derive(clap::Args)]
pub struct CronArgs {
    /// An IANA zone, such as Europe/Berlin [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    #[command(flatten)]
    end: End,
}

impl End {
    pub fn as_typed(&self, command: &str) -> String {
        let count = self.count.map(|it| format!(" --count {it}")).unwrap_or_default();
        let until = self.until.as_ref().map(|it| format!(" --until {}", quoted(it)));
        format!("{command}{count}{}", until.unwrap_or_default())
    }

    pub fn every(&self, words: &Words, now: Time) -> Result<Condition> {
        let (period, words_used) = after::duration(words)?;
        let every_ms = period.as_millis().try_into()?;
        self.condition(Rhythm::Every { every_ms }, self.time(now)?, words_used, now)
    }

    fn time(&self, now: Time) -> Result<Time> {
        let span = match self.until.as_deref().map(|text| (text, duration::parse(text))) {
            None => USUAL_SPAN,
            Some((_, Ok(span))) => span,
            Some((text, Err(problem))) => match timestamp::parse(text, now, TimeZone::system) {
                Ok(time) => time.since(now),
                Err(timestamp::Problem::NoZone { corrected }) => {
                    refuse!(
                        "`{text}` has no zone offset; if you mean {corrected}, use --until {corrected}"
                    )
                }
                Err(_) => refuse!(
                    "`{text}` is neither a time nor a duration ({problem}); try --until 30d"
                ),
            },
        };
        Ok(now
            .plus(span)
            .filter(|_| span <= limits::SCHEDULE_SPAN)
            .ok_or("a schedule lasts 10 years at most; shorten --until")?)
    }

    fn condition(
        &self,
        rhythm: Rhythm,
        until: Time,
        words_used: usize,
        now: Time,
    ) -> Result<Condition> {
        let intent = json::line(&(rhythm.to_string(), self.count, &self.until));
        let count = self.count.map(NonZeroU32::get);
        let schedule = Schedule { rhythm, from_ms: now.millis(), until_ms: until.millis(), count };
        schedule.check()?;
        let after = |at: &Time| {
            schedule.next(Some(&Ticks {
                sent: 0,
                through_ms: at.millis(),
                other: Default::default(),
            }))
        };
        let wanted = count.unwrap_or(1).min(1000) as usize;
        let warnings = match std::iter::successors(after(&now), after).take(wanted).count() {
            0 => refuse!(
                "it would not tick before it ends at {until}; give it longer, as with --until 400d"
            ),
            found if found < wanted => {
                vec![format!("only {found} ticks fit before it ends at {until}; see --until")]
            }
            _ => Vec::new(),
        };
        Ok(Condition {
            warnings,
            ..Condition::new(Predicate::Schedule(schedule), intent, words_used)
        })
    }
}

impl CronArgs {
    pub fn as_typed(&self) -> String {
        let zone = self.tz.as_ref().map(|it| format!(" --tz {}", quoted(it)));
        self.end.as_typed(&format!("cron{}", zone.unwrap_or_default()))
    }

    pub fn condition(&self, words: &Words, now: Time) -> Result<Condition> {
        let text = words.single("a cron expression")?;
        let cron: Cron = text.parse().map_err(|why| {
            format!(
                "`{text}` is not a cron expression: {why}; try {}",
                words.corrected("0 9 * * mon-fri", 1)
            )
        })?;
        let zone = match &self.tz {
            Some(name) => TimeZone::get(name),
            None => TimeZone::try_system(),
        };
        let zone = zone.map_err(|error| {
            format!("{error}; name a zone, as with --tz Europe/Berlin or --tz UTC")
        })?;
        let until = self.end.time(now)?;
        // From the day before, so that an hour which has just been repeated is known for that.
        let from = Timestamp::from_second(now.seconds() - 86_400)?;
        let later = zone.following(from).map(|it| (it.timestamp(), it.offset()));
        let shifts = ([(from, zone.to_offset(from))].into_iter().chain(later))
            .map(|(from, offset)| Shift { from: from.as_second(), offset: offset.seconds() })
            .take_while(|it| it.from <= until.seconds())
            .collect();
        let zone = zone.iana_name().unwrap_or("local time").to_owned();
        self.end.condition(Rhythm::Cron { cron, zone, shifts }, until, 1, now)
    }
}
