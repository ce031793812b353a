//! Five-field cron expressions, and their next occurrence in a zone whose offsets are known.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

use crate::text::note;

const MINUTE: i64 = 60;
const DAY: i64 = 86_400;
const LONGEST_BYTES: usize = 256;
const MONTHS: &[&str] =
    &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

/// Each field is a set of bits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cron {
    text: String,
    minutes: u64,
    hours: u64,
    days: u64,
    months: u64,
    weekdays: u64,
    /// Both kinds of day are named, so either will do.
    takes_either_day: bool,
}

/// From this instant on, in Unix seconds, the zone is this many seconds ahead of UTC.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shift {
    pub from: i64,
    pub offset: i32,
}

impl FromStr for Cron {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = Vec::from_iter(text.split_whitespace()).join(" ").to_lowercase();
        let spelled = match text.as_str() {
            _ if text.len() > LONGEST_BYTES => return Err("it is too long".to_owned()),
            "@hourly" => "0 * * * *",
            "@daily" | "@midnight" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            "@yearly" | "@annually" => "0 0 1 1 *",
            other => other,
        };
        let [minutes, hours, days, months, weekdays] = Vec::from_iter(spelled.split(' '))[..]
        else {
            return Err("it needs five fields: minute, hour, day, month and weekday".to_owned());
        };
        let with_both_sundays = field(weekdays, "weekday", 0..=7, WEEKDAYS)?;
        Ok(Self {
            minutes: field(minutes, "minute", 0..=59, &[])?,
            hours: field(hours, "hour", 0..=23, &[])?,
            days: field(days, "day", 1..=31, &[])?,
            months: field(months, "month", 1..=12, MONTHS)?,
            weekdays: with_both_sundays | with_both_sundays >> 7,
            takes_either_day: !days.starts_with('*') && !weekdays.starts_with('*'),
            text,
        })
    }
}

fn field(text: &str, what: &str, all: RangeInclusive<u8>, names: &[&str]) -> Result<u64, String> {
    let (least, most) = (*all.start(), *all.end());
    let value = |word: &str| {
        let named = (least..).zip(names).find_map(|(value, name)| (*name == word).then_some(value));
        named.or_else(|| word.parse().ok()).filter(|it| all.contains(it))
    };
    let bits = |item: &str| {
        let (range, step) = item.split_once('/').map_or((item, None), |it| (it.0, Some(it.1)));
        let (first, last) = match range.split_once('-') {
            _ if range == "*" => (least, most),
            // As the end of a range, Sunday is the last day of the week.
            Some((first, "sun")) if names == WEEKDAYS && first != "sun" => (value(first)?, most),
            Some((first, last)) => (value(first)?, value(last)?),
            None => (value(range)?, if step.is_some() { most } else { value(range)? }),
        };
        let step: u8 = step.map_or(Some(1), |it| it.parse().ok())?;
        let is_sound = first <= last && (1..=most).contains(&step);
        is_sound.then(|| (first..=last).step_by(step.into()).fold(0, |bits, it| bits | 1 << it))
    };
    text.split(',').try_fold(0, |all_bits, item| {
        bits(item).map(|bits: u64| all_bits | bits).ok_or_else(|| {
            format!("`{}` is no {what}, range or step within {least}-{most}", note(item))
        })
    })
}

impl Cron {
    /// In Unix seconds, after `after` and not after `until`. With a fixed hour, a time that the clock
    /// skips falls at the end of the gap, and one that it repeats counts once. Otherwise the
    /// expression follows the clock as it runs.
    pub fn next(&self, after: i64, until: i64, shifts: &[Shift]) -> Option<i64> {
        let has_fixed_hours = self.hours.count_ones() < 24;
        let in_period = |(index, shift): (usize, &Shift)| {
            let (start, offset) = (shift.from, i64::from(shift.offset));
            let end =
                shifts.get(index + 1).map_or(i64::MAX, |it| it.from).min(until.checked_add(1)?);
            let before = index.checked_sub(1).filter(|_| has_fixed_hours).map(|it| shifts[it]);
            let unseen_from = start.checked_add(before.map_or(offset, |it| it.offset.into()))?;
            let from = match after.checked_add(1)? {
                from if from > start => unseen_from.max(from.checked_add(offset)?),
                _ => unseen_from,
            };
            let local = self.next_local(from, end.checked_add(offset)?).filter(|_| start < end)?;
            Some((local - offset).max(start))
        };
        shifts.iter().enumerate().find_map(in_period)
    }

    /// The times are what the wall clock shows, counted like Unix seconds.
    fn next_local(&self, from: i64, end: i64) -> Option<i64> {
        let has = |bits: u64, value: i64| bits >> value & 1 == 1;
        for day in (from.div_euclid(DAY)..=end.div_euclid(DAY)).map(|it| it * DAY) {
            if !self.takes(Offset::UTC.to_datetime(Timestamp::from_second(day).ok()?).date()) {
                continue;
            }
            let minutes =
                (0..24 * 60).filter(|it| has(self.hours, it / 60) && has(self.minutes, it % 60));
            if let Some(time) = minutes.map(|it| day + it * MINUTE).find(|it| *it >= from) {
                return (time < end).then_some(time);
            }
        }
        None
    }

    fn takes(&self, date: Date) -> bool {
        let has = |bits: u64, value: i8| bits >> value & 1 == 1;
        let day = has(self.days, date.day());
        let weekday = has(self.weekdays, date.weekday().to_sunday_zero_offset());
        has(self.months, date.month())
            && if self.takes_either_day { day || weekday } else { day && weekday }
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl TryFrom<String> for Cron {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Cron> for String {
    fn from(cron: Cron) -> Self {
        cron.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(time: &str) -> i64 {
        format!("2030-{time}:00Z").parse::<Timestamp>().unwrap().as_second()
    }

    /// In New York, where 2:00 becomes 3:00 on 10 March, and 2:00 becomes 1:00 on 3 November.
    fn ticks(cron: &str, after: &str, count: usize) -> Vec<String> {
        let shifts = [("01-01T00:00", -5), ("03-10T07:00", -4), ("11-03T06:00", -5)]
            .map(|(from, hours)| Shift { from: seconds(from), offset: hours * 3600 });
        let cron: Cron = cron.parse().unwrap();
        let next = |after: &i64| cron.next(*after, seconds("12-31T00:00"), &shifts);
        let shown = |at| Timestamp::from_second(at).unwrap().strftime("%m-%dT%H:%M").to_string();
        std::iter::successors(next(&seconds(after)), next).take(count).map(shown).collect()
    }

    #[test]
    fn a_daily_time_stays_at_its_local_hour() {
        assert_eq!(ticks("0 9 * * *", "03-09T00:00", 2), ["03-09T14:00", "03-10T13:00"]);
        assert_eq!(ticks("0 9 * * *", "11-02T00:00", 2), ["11-02T13:00", "11-03T14:00"]);
    }

    #[test]
    fn a_skipped_time_falls_at_the_end_of_the_gap_and_only_once() {
        assert_eq!(ticks("15,45 2 * * *", "03-09T08:00", 2), ["03-10T07:00", "03-11T06:15"]);
        assert_eq!(ticks("0 2,3 * * *", "03-09T09:00", 2), ["03-10T07:00", "03-11T06:00"]);
    }

    #[test]
    fn a_repeated_time_counts_once_unless_the_hour_is_any() {
        assert_eq!(ticks("30 1 * * *", "11-03T00:00", 2), ["11-03T05:30", "11-04T06:30"]);
        assert_eq!(
            ticks("30 * * * *", "11-03T05:00", 3),
            ["11-03T05:30", "11-03T06:30", "11-03T07:30"]
        );
        assert_eq!(ticks("30 * * * *", "03-10T06:00", 2), ["03-10T06:30", "03-10T07:30"]);
    }

    #[test]
    fn days_are_read_as_cron_reads_them() {
        let days = |ticks: Vec<String>| Vec::from_iter(ticks.iter().map(|it| &it[3..5])).join(" ");
        // 1 February 2030 is a Friday.
        assert_eq!(days(ticks("0 0 4 feb Fri-SUN", "01-15T00:00", 5)), "01 02 03 04 08");
        assert_eq!(days(ticks("0 0 */10 2 *", "01-15T00:00", 9)), "01 11 21");
        assert_eq!(days(ticks("0 0 * 2 7", "01-15T00:00", 2)), "03 10");
        assert_eq!(ticks("0 0 30 2 *", "01-15T00:00", 1), [""; 0]);
    }

    #[test]
    fn refuses_what_it_would_misread() {
        for text in [
            "",
            "* * * *",
            "* * * * * *",
            "60 * * * *",
            "*/0 * * * *",
            "*/90 * * * *",
            "5-1 * * * *",
            "* * 0 * *",
            "* * L * *",
            "1,,2 * * * *",
            "@reboot",
        ] {
            assert!(text.parse::<Cron>().is_err(), "{text}");
        }
    }
}
