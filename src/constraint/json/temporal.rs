//! The input's dates, times and durations, with the ISO 8601 values that they mean.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use jiff::ToSpan;
use jiff::civil::Date;
use regex::{Captures, Regex, RegexBuilder};

use super::evidence::{UNITS, number as number_of};
use super::table::{Spelling, Table};

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const MONTH: &str = "(?<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?\
    |aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)";
const WEEKDAY: &str = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? )?";
const DAY: &str = "(?<day>[0-9]{1,2})(?:st|nd|rd|th)?";
/// Minutes east of UTC, for the zones that RFC 5322 names and a few more.
const ZONES: [(&str, i32); 14] = [
    ("UTC", 0),
    ("GMT", 0),
    ("Z", 0),
    ("EST", -300),
    ("EDT", -240),
    ("CST", -360),
    ("CDT", -300),
    ("MST", -420),
    ("MDT", -360),
    ("PST", -480),
    ("PDT", -420),
    ("CEST", 120),
    ("CET", 60),
    ("JST", 540),
];
const UNIT: &str =
    "(?:years?|yrs?|months?|weeks?|wks?|days?|d|hours?|hrs?|h|minutes?|mins?|seconds?|secs?)";
/// A model may work out another date or length than the input's, and spell it alike. Such
/// spellings are listed for this many years or units.
const MAX_STYLES: usize = 6;
const MAX_DERIVED_COUNT: u32 = 400;

fn compile(source: &str) -> Regex {
    let regex = RegexBuilder::new(source)
        .case_insensitive(true)
        .unicode(false)
        .build();
    regex.expect("it is a literal")
}

static DATES: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    let year = "(?<year>[0-9]{4}|[0-9]{2})";
    [
        "(?<year>[0-9]{4})(?:[-/.]|(?u:年))(?<month>[0-9]{1,2})(?:[-/.]|(?u:月))(?<day>[0-9]{1,2})(?u:日)?",
        r"(?<year>(?:19|20)[0-9]{2})(?<month>[0-9]{2})(?<day>[0-9]{2})\b",
        &format!(r"(?<first>[0-9]{{1,2}})(?<mark>[-/.])(?<second>[0-9]{{1,2}})[-/.]{year}\b"),
        &format!(r"{DAY}(?: of)?[ ./-]{{0,2}}{MONTH}[ ,./-]{{0,3}}{year}\b"),
        &format!(r"{MONTH}\.? {DAY},? (?<year>[0-9]{{4}})\b"),
    ]
    .map(|date| compile(&format!(r"\b{WEEKDAY}(?<date>{date})")))
});

static TIME: LazyLock<Regex> = LazyLock::new(|| {
    let clock =
        "(?<hour>[0-9]{1,2})(?:(?<mark>[:.h])(?<minute>[0-9]{2})(?::(?<second>[0-9]{2}))?)?";
    let half = r"(?: ?(?<half>[ap])(?:m\b|\.m\.?))?";
    let names = ZONES.map(|(name, _)| name).join("|");
    let zone = format!(r"(?: ?(?<zone>{names})\b)?(?<offset> ?[+-][01][0-9]:?[0-5][0-9]\b)?");
    compile(&format!(
        r"(?:\b(?<word>noon|midnight)\b|(?:\b|T)(?<clock>{clock}{half})){zone}"
    ))
});

static DURATION: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let words = UNITS[1..].join("|");
    let part =
        format!(r"([0-9]{{1,6}}(?:\.[0-9]{{1,3}})?[ -]?|(?:half an?|an?|{words})[ -])({UNIT})\b");
    [format!(r"\b{part}(?:,? (?:and )?{part})*"), part].map(|source| compile(&source))
});

static RELATIVE: LazyLock<Regex> = LazyLock::new(|| {
    let words = "after|before|later|earlier|ago|next|last|previous|following|tomorrow|yesterday\
        |today|until|plus|minus|convert|zone|utc|half|quarter|clock";
    compile(&format!(
        r"\b(?:{words}|{MONTH}|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b"
    ))
});

pub struct Temporal {
    /// What a string may begin with.
    pub values: Table,
    /// What may follow the date in a `date-time`.
    pub times_after_dates: Table,
    pub given: Given,
}

/// What the input's own spellings mean.
#[derive(Default)]
pub struct Given {
    pub dates: Vec<String>,
    pub times: Vec<String>,
    pub durations: Vec<String>,
    /// Whether the input may also give one by another, or in a form that is not read here.
    pub is_relative: bool,
}

pub fn find(input: &str) -> Temporal {
    let mut given = Given::default();
    let (dates, times) = (dates(input, &mut given.dates), times(input));
    let durations = durations(input, &mut given.durations);
    let meanings = BTreeSet::from_iter(times.iter().map(|it| &it.meant));
    given.times.extend(
        meanings
            .into_iter()
            .map(|it| String::from_utf8_lossy(it).into_owned()),
    );
    let unread = (DATES.iter()).fold(input.to_owned(), |rest, date| {
        date.replace_all(&rest, " ").into()
    });
    given.is_relative = RELATIVE.is_match(&unread);
    let after_dates = times.iter().flat_map(|time| {
        let meant = [b"T", &time.meant[..]].concat();
        [" ", "T", ", ", " at ", " - "]
            .map(|gap| Spelling::new([gap.as_bytes(), &time.written].concat(), meant.clone()))
    });
    Temporal {
        given,
        times_after_dates: after_dates.collect(),
        values: [dates, times, durations].into_iter().flatten().collect(),
    }
}

fn number(found: &Captures, name: &str) -> Option<i16> {
    found.name(name)?.as_str().parse().ok()
}

/// The dates that a match may mean, with the month first and with the day first.
fn readings(found: &Captures) -> [Option<Date>; 2] {
    let date = |month: Option<i16>, day: Option<i16>| {
        // Two digits are read as POSIX reads them.
        let year = match number(found, "year")? {
            year @ ..69 => year + 2000,
            year @ ..100 => year + 1900,
            year => year,
        };
        Date::new(year, month? as i8, day? as i8).ok()
    };
    let named = found.name("name").and_then(|name| {
        let is_it = |month: &&str| name.as_str()[..3].eq_ignore_ascii_case(month);
        Some(MONTHS.iter().position(is_it)? as i16 + 1)
    });
    match (number(found, "first"), number(found, "second")) {
        (None, _) => [date(named.or(number(found, "month")), number(found, "day")); 2],
        (first, second) => [date(first, second), date(second, first)],
    }
}

fn dates(input: &str, given: &mut Vec<String>) -> Vec<Spelling> {
    let found = DATES.iter().flat_map(|regex| regex.captures_iter(input));
    let found = Vec::from_iter(found.map(|found| (readings(&found), found)));
    // A date that can be read only one way shows the order of the others.
    let is_ruled_out = [0, 1].map(|order| {
        let mut readings = found.iter().map(|(readings, _)| readings);
        readings.any(|it| it[order].is_none() && it[1 - order].is_some())
    });
    let (mut own, mut others, mut years) = (Vec::new(), Vec::new(), BTreeSet::new());
    let named = |date: Date| date.strftime("%B %-d, %Y").to_string();
    for (readings, found) in &found {
        let meant = match (readings, is_ruled_out) {
            ([Some(date), Some(_)], [false, true]) | ([Some(_), Some(date)], [true, false]) => {
                vec![*date]
            }
            ([Some(a), Some(b)], _) if a != b => vec![*a, *b],
            _ => Vec::from_iter(readings[0].or(readings[1])),
        };
        for &date in &meant {
            given.push(date.to_string());
            for written in [&found[0], &found["date"]] {
                // The model goes on to name the month, and so chooses between the readings.
                let written = match meant.len() {
                    1 => written.to_owned(),
                    _ => format!("{written} ({})", named(date)),
                };
                own.push(Spelling::new(written, date.to_string()));
            }
            others.push(Spelling::new(named(date), date.to_string()));
            let is_plain = meant.len() == 1;
            let styles = [("%m/%d/%Y", is_plain), ("%d/%m/%Y", is_plain)];
            for (style, applies) in styles.into_iter().chain([("%Y-%d-%m", date.day() > 12)]) {
                let written = date.strftime(style).to_string();
                others.extend(applies.then(|| Spelling::new(written, date.to_string())));
            }
            if years.len() < MAX_STYLES {
                years.extend(date.year() - 1..=date.year() + 1);
            }
        }
    }
    for first in years.into_iter().flat_map(|year| Date::new(year, 1, 1)) {
        let days = first.series(1.day()).take(first.days_in_year() as usize);
        others.extend(days.map(|date| Spelling::new(named(date), date.to_string())));
    }
    let own: Table = own.into_iter().collect();
    others.retain(|other| own.starting_with(&other.written).is_empty());
    [own.starting_with(&[]), &others].concat()
}

/// A time with no zone is given as UTC, since the format demands one.
fn times(input: &str) -> Vec<Spelling> {
    let mut spellings = Vec::new();
    for found in TIME.captures_iter(input) {
        let text = |name| found.name(name).map(|it| it.as_str().to_ascii_lowercase());
        let hour = match (number(&found, "hour"), text("half"), text("mark")) {
            (None, ..) => 12 * i16::from(text("word").is_some_and(|word| word == "noon")),
            (Some(hour @ 1..=12), Some(half), _) => hour % 12 + 12 * i16::from(half == "p"),
            (Some(hour), _, Some(mark)) if mark != "." => hour,
            _ => continue,
        };
        let [minute, second] = ["minute", "second"].map(|name| number(&found, name).unwrap_or(0));
        let named = text("zone").and_then(|zone| {
            (ZONES.iter())
                .find_map(|&(name, east)| name.eq_ignore_ascii_case(&zone).then_some(east))
        });
        // In `09:00-17:00`, the second time is no offset.
        let is_offset = named.is_some() || found.name("second").is_some();
        let offset = text("offset").filter(|_| is_offset).and_then(|offset| {
            let digits: i32 = offset.trim().replace(':', "").parse().ok()?;
            Some(digits / 100 * 60 + digits % 100)
        });
        let zone = match offset.or(named).unwrap_or(0) {
            0 => "Z".to_owned(),
            east => {
                let sign = if east < 0 { '-' } else { '+' };
                format!("{sign}{:02}:{:02}", east.abs() / 60, east.abs() % 60)
            }
        };
        let meant = format!("{hour:02}:{minute:02}:{second:02}{zone}");
        let clock = found.name("clock").or(found.name("word"));
        let clock = clock.expect("a time has one of them");
        let whole = &input[clock.start()..found.get_match().end()];
        let mut written = vec![clock.as_str().to_owned(), format!("{hour:02}:{minute:02}")];
        written.push(format!("{hour:02}:{minute:02}:{second:02}"));
        written.extend((is_offset || text("offset").is_none()).then(|| whole.to_owned()));
        if let Some(half) = text("half") {
            let (hour, half) = ((hour + 11) % 12 + 1, half.to_ascii_uppercase());
            written.push(format!("{hour}:{minute:02} {half}M"));
            written.push(format!("{hour:02}:{minute:02} {half}M"));
            written.push(format!("{hour:02}:{minute:02}:{second:02} {half}M"));
        }
        spellings.extend(written.into_iter().map(|it| Spelling::new(it, &*meant)));
    }
    spellings
}

/// Years, months, weeks, days, hours, minutes and seconds.
type Counts = [f64; 7];

fn counts(duration: &str) -> Counts {
    let mut counts = Counts::default();
    for part in DURATION[1].captures_iter(duration) {
        let count = part[1].trim_end_matches([' ', '-']).to_ascii_lowercase();
        let count = match number_of(&count) {
            Some(count) => count as f64,
            None if count.starts_with("half") => 0.5,
            None => count.parse().unwrap_or(1.0),
        };
        let units = ["y", "mo", "w", "d", "h", "mi", "s"];
        let name = part[2].to_ascii_lowercase();
        let unit = units.iter().position(|start| name.starts_with(start));
        counts[unit.expect("each unit begins so")] += count;
    }
    counts
}

/// As RFC 3339 has it: whole counts, no unit left out between two others, and weeks only alone.
fn iso(mut counts: Counts) -> Option<String> {
    let has_others = (0..7).any(|unit| unit != 2 && counts[unit] > 0.0);
    if has_others || counts[2].fract() > 0.0 {
        counts[3] += 7.0 * std::mem::take(&mut counts[2]);
    }
    for (unit, parts) in [(0, 12.0), (3, 24.0), (4, 60.0), (5, 60.0)] {
        counts[unit + 1] += (counts[unit].fract() * parts * 1e6).round() / 1e6;
        counts[unit] = counts[unit].trunc();
    }
    let run = |units: &[usize]| {
        let first = units.iter().position(|&unit| counts[unit] > 0.0)?;
        let last = units.iter().rposition(|&unit| counts[unit] > 0.0)?;
        let spell = |&unit: &usize| format!("{}{}", counts[unit], &"YMWDHMS"[unit..=unit]);
        Some(units[first..=last].iter().map(spell).collect::<String>())
    };
    let date = run(&[2]).or(run(&[0, 1, 3]));
    let time = run(&[4, 5, 6]).map(|time| format!("T{time}"));
    let spelled: String = date.into_iter().chain(time).collect();
    (!spelled.is_empty()).then(|| format!("P{spelled}"))
}

fn durations(input: &str, given: &mut Vec<String>) -> Vec<Spelling> {
    let spell = |written: &str| Some(Spelling::new(written, iso(counts(written))?));
    let found = DURATION[0].find_iter(input);
    let mut spellings = Vec::from_iter(found.filter_map(|found| spell(found.as_str())));
    // Models leave out the `T`, without which minutes would be months.
    let meant = BTreeSet::from_iter(spellings.iter().map(|it| it.meant.clone()));
    for value in &meant {
        given.push(String::from_utf8_lossy(value).into_owned());
        let written = Vec::from_iter(value.iter().copied().filter(|&byte| byte != b'T'));
        spellings.extend((!meant.contains(&written)).then(|| Spelling::new(written, &**value)));
    }
    let units = DURATION[1].captures_iter(input);
    let units = BTreeSet::from_iter(units.map(|part| part[2].to_owned()));
    for unit in units.iter().take(MAX_STYLES) {
        let one = counts(&format!("1 {unit}"));
        spellings.extend((1..=MAX_DERIVED_COUNT).filter_map(|count| {
            let meant = iso(one.map(|part| part * f64::from(count)))?;
            Some(Spelling::new(format!("{count} {unit}"), meant))
        }));
    }
    spellings
}
