use etl_fetch::format::{Cell, Kind};
use etl_fetch::value::Type::{self, *};
use etl_fetch::value::{DateOrder, Misfit, Profile, Spelling, read, read_strict};

use crate::table::show;

fn typed(text: &str) -> Cell<'_> {
    Cell { kind: Kind::Typed, text }
}

/// Reads values, split at `|`, into a column of a given type, as a load does. A bad one shows as `!`, one in doubt as `?`.
fn column(values: &str, to: Type, known: &Spelling) -> String {
    let mut profile = Profile::new(known);
    values.split('|').for_each(|text| profile.observe(typed(text)));
    let shown = values.split('|').map(|text| match read(typed(text), to, &profile.spelling()) {
        Ok(value) => show(value),
        Err(Misfit::Invalid(_)) => "!".into(),
        Err(Misfit::Unsettled(_)) => "?".into(),
    });
    shown.collect::<Vec<_>>().join("|")
}

#[track_caller]
fn reads(to: Type, values: &str, result: &str) {
    assert_eq!(column(values, to, &Spelling::default()), result);
}

#[track_caller]
fn all_read(to: Type, values: &str, result: &str) {
    values.split('|').for_each(|value| assert_eq!(column(value, to, &Spelling::default()), result, "{value}"));
}

fn narrowest(values: &str) -> Option<Type> {
    let mut profile = Profile::new(&Spelling::default());
    values.split('|').for_each(|text| profile.observe(typed(text)));
    profile.narrowest()
}

#[test]
fn a_created_column_holds_every_value_exactly() {
    for (to, columns) in [
        (Integer, &["0|1", "-5| 12 |", "9223372036854775807", "1,234,567|12"][..]),
        (Numeric, &["1|2.6", "2.0", "9223372036854775808", "1e-05|3", "1,5|1.234", "(1.50)"]),
        (Bool, &["TRUE", "false", "Yes|no", "t|f", "WAHR|FALSCH"]),
        (Date, &["2025-03-01", "25/05/2025|4/5/2025", "1 Mar 2025"]),
        (Timestamp, &["2025-03-01|2025-03-01 00:00", "2025-03-01T10:00:00.123456000"]),
        (TimestampTz, &["2025-03-01|2025-03-01T10:00:00Z"]),
        (Time, &["09:30|9:30:15|9:30 pm"]),
        (Uuid, &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"]),
        (Text, &["02|10", "00501|10001", "1E2|100", "+4912345", "NA|1", "NaN|1.5", "NO", "F", "true|1", "612 345 678"]),
        (Text, &["192.168.100.200", "1.2.10", "3:10", "1.5|2,5", "25/05/2025|05/25/2025", "04/05/25", "2025-02-30"]),
        (
            Text,
            &["2025-03-01 10:00:00.1234567", "2025-03-01|5", "{\"a\":1}", "a0eebc999c0b4ef8bb6d6bb9bd380a11", "(4)"],
        ),
    ] {
        columns.iter().for_each(|values| assert_eq!(narrowest(values), Some(to), "{values}"));
    }
    assert_eq!(narrowest("| "), None);
}

#[test]
fn a_later_file_does_not_make_text_of_booleans_or_json() {
    let nested = Cell { kind: Kind::Json, text: "[1]" };
    for (first, later, kept) in
        [(typed("true"), typed("no"), Bool), (nested, Cell { kind: Kind::Text, text: "a" }, Json)]
    {
        let mut profile = Profile::new(&Spelling::default());
        profile.observe(first);
        profile = Profile::new(&profile.spelling());
        profile.observe(later);
        assert_eq!(profile.narrowest(), Some(kept));
    }
}

#[test]
fn one_late_value_widens_the_column() {
    assert_eq!(narrowest(&format!("{}2.6", "7|".repeat(30_000))), Some(Numeric));
    assert_eq!(narrowest(&format!("{}2025-03-01 10:30", "2025-03-01|".repeat(30_000))), Some(Timestamp));
    for (text, to) in [("2.6", Integer), ("02", Integer), ("2025-03-01 00:00", Date), ("2025-03-01 10:00Z", Timestamp)]
    {
        assert!(matches!(read_strict(typed(text), to, &Spelling::default()), Err(Misfit::Invalid(_))), "{text}");
    }
}

#[test]
fn numbers_are_read_in_any_spelling_and_never_changed() {
    all_read(Integer, "1200|001200|+1200| 1200\u{a0}|1200.0|1.2E3|1 200|1'200|1,200.00|1.200,00", "1200");
    all_read(Integer, "2.6|1E-1|9223372036854775808|1E400|12 34|$5|0x1F|NaN|-|.|1e|--1|1_000", "!");
    all_read(Numeric, "-1234.50|−1,234.50|(1 234,50)|1.234,50-|-1.23450e3", "-1234.50");
    reads(
        Numeric,
        "1.50|.5|-0.0|12,34,567.8|5e-3|inf|-Infinity|nan|1e9999",
        "1.50|0.5|0.0|1234567.8|0.005|Infinity|-Infinity|NaN|1e9999",
    );
    reads(Integer, "-9223372036854775808||  ", "-9223372036854775808|NULL|NULL");
}

#[test]
fn the_column_settles_its_decimal_mark() {
    reads(Numeric, "1,234", "?");
    reads(Numeric, "1,234|0,5|junk|1.000", "1.234|0.5|!|1000");
    reads(Numeric, "1,234|0.5", "1234|0.5");
    reads(Numeric, "1,5|2.5", "?|2.5");
    assert_eq!(column("1,5|2.5", Numeric, &Spelling { decimal_mark: Some(','), ..Spelling::default() }), "1.5|!");
}

#[test]
fn the_column_settles_day_and_month() {
    reads(Date, "04/05/2025|25/05/2025|junk", "2025-05-04|2025-05-25|!");
    reads(Date, "25.05.2025|4.5.2025|4.5.25", "2025-05-25|2025-05-04|2025-05-04");
    reads(Date, "5/25/2025|04/05/2025", "2025-05-25|2025-04-05");
    reads(Date, "04/05/2025|05/05/2025|04/05/25|1-Mar-25|13/13/2025", "?|2025-05-05|?|?|!");
    reads(Date, "25/05/2025|05/25/2025", "?|?");
    let year_first = Spelling { date_order: Some(DateOrder::Ymd), ..Spelling::default() };
    assert_eq!(column("25/03/01|69-1-2|70-1-2|01/03/2025", Date, &year_first), "2025-03-01|2069-01-02|1970-01-02|!");
}

#[test]
fn a_value_against_the_settled_spelling_is_bad_and_does_not_make_its_column_text() {
    let known = Spelling { date_order: Some(DateOrder::Dmy), decimal_mark: Some(','), ..Spelling::default() };
    for (text, to, option) in [
        ("05/25/2025", Date, "date_order"),
        ("5/25/2025 9:00", Timestamp, "date_order"),
        ("1.5", Numeric, "decimal_mark"),
    ] {
        let mut profile = Profile::new(&known);
        profile.observe(typed(text));
        assert_eq!(profile.narrowest(), Some(to));
        assert!(
            matches!(read_strict(typed(text), to, &known), Err(Misfit::Invalid(reason)) if reason.contains(option))
        );
    }
}

#[test]
fn dates_and_times_are_read_in_their_usual_spellings() {
    let days = "2025-03-01|2025/3/1|2025.03.01|20250301|1 Mar 2025|01-MAR-2025|01Mar2025|March 1st, 2025|Sat, 1 Mar 2025|2025-03-01T00:00:00";
    all_read(Date, days, "2025-03-01");
    all_read(Date, "2025-03-01 10:00|2025-02-29|0000-00-00|45717|today|now|epoch|2025-03|2025-03-011", "!");
    let stamps =
        "2025-03-01T14:30|2025-03-01 2:30 PM|Mar 1, 2025, 2:30\u{202f}p.m.|20250301T143000|2025-03-01 14:30:00,000";
    all_read(Timestamp, stamps, "2025-03-01 14:30:00");
    let zoned = "2025-03-01T13:30Z|2025-03-01 14:30:00+01|2025-03-01 10:00 -0330|Sat, 01 Mar 2025 13:30:00 GMT|2025-03-01 14:30 UTC+1";
    all_read(TimestampTz, zoned, "2025-03-01 13:30:00Z");
    reads(TimestampTz, "1 Mar 2025 2pm Europe/Paris|2025-03-01 14:00 IST", "2025-03-01 14:00:00 Europe/Paris|!");
    reads(
        Timestamp,
        "2025-03-01 14:00 EST|0044-03-15 10:00:00 BC|infinity|2025-03-01 25:00",
        "!|0044-03-15 10:00:00 BC|infinity|!",
    );
    reads(Time, "12:00 am|12:00 pm|9:05|13:00 pm|10:00+01|10", "00:00:00|12:00:00|09:05:00|!|!|!");
}

#[test]
fn the_users_formats_come_first_and_must_fit_the_whole_value() {
    let formats =
        ["DD.MM.YYYY HH24:MI", "MMDDYYYY", "YYYY-DDD", "Mon YY", "DD/MM/YYYY \"at\" HH12\"h\"MI AM"].map(String::from);
    let spelling = Spelling { formats: formats.into(), ..Spelling::default() };
    assert_eq!(spelling.validate(), Ok(()));
    assert_eq!(
        column(
            "01.03.2025 14:30|03012025|2024-060|Mar 25|01/03/2025 at 2h30 PM|2025-03-01|31.02.2025 14:30",
            Timestamp,
            &spelling
        ),
        "2025-03-01 14:30:00|2025-03-01 00:00:00|2024-02-29 00:00:00|2025-03-01 00:00:00|2025-03-01 14:30:00|2025-03-01 00:00:00|!"
    );
    for wrong in ["%d.%m.%Y", "DD.MM", "YYYY-WW"] {
        assert!(Spelling { formats: vec![wrong.into()], ..Spelling::default() }.validate().is_err(), "{wrong}");
    }
}

#[test]
fn booleans_and_uuids_are_read_in_their_usual_spellings() {
    all_read(Bool, "true|T|Yes|y|1|ON|WAHR| oui ", "true");
    all_read(Bool, "FALSE|f|no|N|0|off|falso", "false");
    all_read(Bool, "2|tru|x", "!");
    let uuids =
        "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11|{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}|a0eebc999c0b4ef8bb6d6bb9bd380a11";
    all_read(Uuid, uuids, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11");
}

#[test]
fn a_stored_spelling_stays_readable() {
    let stored: Spelling = serde_json::from_str(r#"{"date_order": "DMY", "decimal_mark": ","}"#).unwrap();
    assert_eq!(stored, Spelling { date_order: Some(DateOrder::Dmy), decimal_mark: Some(','), ..Spelling::default() });
}
