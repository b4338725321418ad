//! A cron line in a time zone.

use chrono::{DateTime, SubsecRound, Utc};
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use etl_fetch::format::excerpt;
use etl_fetch::{Fault, Result};

use crate::spec::zone_name;

const MAX_BYTES: usize = 1000;

pub struct Line {
    cron: Cron,
    pub zone: Tz,
}

impl Line {
    pub fn parse(text: &str, zone: &str) -> Result<Self> {
        let invalid = |why: String| {
            Fault::BadArgument.error(format!("invalid cron line \"{}\"", excerpt(text))).detail(why).hint(
                "Give minute, hour, day of month, month and day of week, as in '30 6 * * mon-fri', \
                 or @hourly, @daily, @weekly or @monthly.",
            )
        };
        let fields: Vec<_> = text.split_whitespace().collect();
        let is_every_hour = match fields[..] {
            _ if text.len() > MAX_BYTES => return Err(invalid(format!("It has over {MAX_BYTES} bytes."))),
            [name] if name.starts_with('@') => name.eq_ignore_ascii_case("@hourly"),
            [_, hour, _, _, _] => hour == "*",
            _ => return Err(invalid(format!("It needs 5 fields, and has {}.", fields.len()))),
        };
        // `*/90` would mean minute 0 of every hour.
        for (field, most) in fields.iter().zip([60, 24, 31, 12, 7]) {
            let mut steps = field.split(',').filter_map(|item| item.split_once('/')?.1.parse::<u64>().ok());
            if let Some(step) = steps.find(|&step| step > most) {
                return Err(invalid(format!("A step counts within its field, which has {most} values, not {step}.")));
            }
        }
        // An hour that is named comes once, whatever the clocks do. "Every hour" goes on through the change.
        let rule = if is_every_hour { FixedTimeRule::NoWildcard } else { FixedTimeRule::All };
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).fixed_time_rule(rule);
        let cron = parser.build().parse(text).map_err(|error| invalid(error.to_string()))?;
        let line = Self { cron, zone: zone_name(zone)?.parse().expect("a zone's own name") };
        match line.after(Utc::now()) {
            Some(_) => Ok(line),
            None => Err(invalid("No date ever matches it.".into())),
        }
    }

    /// The first time that is later than `time`.
    pub fn after(&self, time: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let next = self.cron.find_next_occurrence(&time.trunc_subsecs(0).with_timezone(&self.zone), false);
        next.ok().map(|next| next.to_utc())
    }
}
