//! Writes times, sizes and progress for people. The templates call these, and pass numbers by reference.

use crate::{
    history::RunRecord,
    model::{Progress, Stage},
};
use std::time::{Duration, SystemTime};

pub fn bytes(&count: &u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(bits, _)| count >> bits > 0) {
        Some((bits, unit)) => {
            let amount = count as f64 / (1_u64 << bits) as f64;
            format!("{amount:.*} {unit}", usize::from(amount < 10.0))
        }
        None => format!("{count} B"),
    }
}

pub fn millis(&count: &u64) -> String {
    match count {
        ..1000 => format!("{count} ms"),
        1000..10_000 => format!("{:.1} s", count as f64 / 1000.0),
        _ => duration(Duration::from_millis(count)),
    }
}

fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..100 => format!("{seconds} s"),
        seconds @ ..6000 => format!("{} min", (seconds + 30) / 60),
        seconds @ ..172_800 => format!("{} h", (seconds + 1800) / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

fn between(start: &str, end: Option<&str>) -> String {
    let parse = |text| humantime::parse_rfc3339(text).unwrap_or_else(|_| SystemTime::now());
    let end = end.map_or_else(SystemTime::now, parse);
    duration(end.duration_since(parse(start)).unwrap_or_default())
}

/// How long it is since a time in RFC 3339.
pub fn since(time: &str) -> String {
    between(time, None)
}

/// How long a run has lasted.
pub fn length(run: &RunRecord) -> String {
    between(&run.created_at, run.ended_at.as_deref())
}

pub fn date_and_time(time: &str) -> String {
    format!("{:.19} UTC", time.replace('T', " "))
}

pub fn time_of_day(time: &str) -> &str {
    time.get(11..19).unwrap_or(time)
}

pub fn short_id(run: &RunRecord) -> String {
    format!("{:.8}", run.workflow_execution_id.to_string())
}

pub fn progress(Progress { stage, done, total }: &Progress) -> String {
    match stage {
        Stage::Bundling => format!("Bundling, {done}%"),
        Stage::Rendering => format!("Rendering frame {done} of {total}"),
        Stage::Encoding => format!("Encoding frame {done} of {total}"),
    }
}

pub fn count(&number: &u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}
